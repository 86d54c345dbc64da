# Every test target refers to these two. They are empty, so `bazel coverage` does not work.
[
    filegroup(
        name = name,
        visibility = ["//visibility:public"],
    )
    for name in [
        "coverage_report_generator",
        "lcov_merger",
    ]
]
