"""What the tests that drive a browser share."""

WIDTHS = (390, 1280)  # of a phone and of a laptop, in CSS pixels
# The page itself, and any box in it that scrolls sideways.
_OVERFLOWING = """[document.documentElement, ...document.querySelectorAll("div")]
    .filter(box => box.scrollWidth > box.clientWidth)
    .map(box => `${box.tagName}.${box.className} ${box.scrollWidth}`)"""


def overflows(tab):
    """Returns what is wider than its place, at each width at which anything is."""
    found = {}
    for width in WIDTHS:
        tab.set_viewport_size({"width": width, "height": 800})
        if boxes := tab.evaluate(_OVERFLOWING):
            found[width] = boxes
    return found
