"""Prints a benchmark's results as they come."""


def print_table(rows):
    """Prints dicts that share their keys as a Markdown table."""
    for i, row in enumerate(rows):
        if i == 0:
            print("| " + " | ".join(row) + " |\n" + "|---" * len(row) + "|")
        print("| " + " | ".join(map(str, row.values())) + " |", flush=True)
