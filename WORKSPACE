workspace(name = "bert_tf")

# Bazel's own tools load these four, and would download them. Bazel 6 has the rules built in, so thin wrappers do.
[
    local_repository(
        name = name,
        path = "tools/bazel_rules",
    )
    for name in [
        "remote_coverage_tools",
        "rules_cc",
        "rules_java",
        "rules_python",
    ]
]
