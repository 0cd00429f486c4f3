"""The one table formatter."""

from markdown_it import MarkdownIt

from cryptoframe_engines._common.tables import table


def test_columns_line_up_on_a_terminal_and_control_characters_are_escaped():
    rows = [["鍵", 7, True], ["a\x1b[2J\n", "1,200", None]]
    assert table(["label", "count", "stored"], rows, right=["count"]) == [
        "label       count  stored",
        "鍵              7  yes",
        r"a\x1b[2J\n  1,200",
    ]


def test_text_stays_text_in_markdown():
    texts = ["a|b", "*a* _b_ c_d", "[a](b)", "<b>&amp;", "`a` ~~b~~ \\"]
    lines = table(["name", "n"], [[text, 1] for text in texts], right=["n"], markdown=True)
    tokens = MarkdownIt("js-default", {"html": True}).parse("\n".join(lines))
    cells = [[(part.type, part.content) for part in t.children] for t in tokens if t.children]
    assert cells[2::2] == [[("text", text)] for text in texts]
    assert lines[1].endswith("-: |")
