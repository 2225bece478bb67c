"""Rewrites the parts of the docs that are made from the code and from benchmarks/results.json.

python docs/generate.py [--check]

Each lies between `<!-- generated: NAME -->` and `<!-- end -->`.
"""

import json
import re
import sys
from pathlib import Path

import keys

ROOT = Path(__file__).parents[1]
sys.path.append(str(ROOT))

from benchmarks import results  # noqa: E402

RESULTS = json.loads(results.FILE.read_bytes())
_PART = re.compile(r"(<!-- generated: (\w+) -->\n).*?(<!-- end -->)", re.DOTALL)
_BARS = {
    "jctr": "jctr",
    "jctr_from_file": "jctr, from a file",
    "jctr_dynamic": "jctr, dynamic tables",
    "torch_tuned": "PyTorch, tuned",
}


def part(name: str) -> str:
    if name in RESULTS:
        return results.markdown(RESULTS[name])
    return {"keys": keys.reference, "headlines": headlines}[name]()


def headlines() -> str:
    steps, row = RESULTS["steps"]["figures"], RESULTS["serving"]["figures"]["1"]["Median"]
    own, baseline = steps["jctr"]["dlrm"], steps["torch_tuned"]["dlrm"]
    job = {name: times["In all"] for name, times in RESULTS["job"]["figures"].items()}
    return (
        "- On an H100, [45M raw rows become a scored model](docs/performance.md#the-whole-job) in "
        f"{job['The next log']:.0f} s with only the\n  label and two epochs set, or "
        f"{job['Empty caches']:.0f} s with empty caches. "
        f"A PyTorch script written for that log takes {job['PyTorch']:.0f} s.\n"
        f"- On an H100, [a step of MLPerf's DLRM](docs/performance.md#on-an-h100) with 54M rows "
        f"takes {own:.2f} ms, which is\n  {baseline / own:.1f} times as fast as tuned PyTorch.\n"
        f"- An exported Criteo DeepFM scores one raw row in a median of {row:.2f} ms on two cores,"
        "\n  [encoding included](docs/serving.md#speed)."
    )


def chart() -> str:
    steps = RESULTS["steps"]["figures"]
    times = {label: steps[name]["dlrm"] for name, label in _BARS.items() if name in steps}
    size = f'width="620" height="{50 + 30 * len(times)}"'
    lines = [
        f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="14">',
        f'<rect {size} rx="6" fill="white"/>',
        '<text x="16" y="26" font-weight="bold">Milliseconds a DLRM step on an H100</text>',
    ]
    for at, (label, time) in enumerate(times.items()):
        y, width = 60 + 30 * at, round(400 * time / max(times.values()))
        colour = "#2a6fb0" if label.startswith("jctr") else "#999"
        lines += [
            f'<text x="150" y="{y}" text-anchor="end">{label}</text>',
            f'<rect x="160" y="{y - 16}" width="{width}" height="22" fill="{colour}"/>',
            f'<text x="{166 + width}" y="{y}">{time:.2f}</text>',
        ]
    return "\n".join([*lines, "</svg>\n"])


def main() -> None:
    wanted = {ROOT / "docs" / "dlrm_step.svg": chart()}
    for page in ROOT / "README.md", *ROOT.glob("docs/*.md"):
        text = page.read_text(encoding="utf-8")
        wanted[page] = _PART.sub(lambda found: f"{found[1]}\n{part(found[2])}\n\n{found[3]}", text)
    for path, text in wanted.items():
        if path.read_text(encoding="utf-8") != text:
            if "--check" in sys.argv:
                sys.exit(f"{path} is out of date. Run `make docs`.")
            path.write_text(text, encoding="utf-8")


if __name__ == "__main__":
    main()
