"""The view's confirmations: the runs that one lists, and a double submit in a real browser."""

import re


def listed_runs(html):
    """Return the handles in the first column of a confirmation's table, in order."""
    return sorted(re.findall(r'<tr>\s*<td><a href="[^"]*" title="(\w+)"', html))


def submit_twice(page):
    """Send the page's first form twice, and show the second response, as Enter pressed twice does.

    A browser may drop the first request before it is sent, so that one is sent with `fetch`.
    """
    form = page.locator("main form[method=post]").first
    form.evaluate(
        "f => fetch(f.action, {method: 'POST', body: new URLSearchParams(new FormData(f))})"
    )
    with page.expect_navigation():
        form.get_by_role("button").first.press("Enter")


def submit(page, name):
    """Press Enter on a button. A click where the last one was would count as a double click."""
    with page.expect_navigation():
        page.get_by_role("button", name=name, exact=True).press("Enter")
