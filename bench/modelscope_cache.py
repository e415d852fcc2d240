"""Shows that Nibble and ModelScope's Python client share a cache and a login, against a mock on loopback.

Whichever comes second must download nothing that the first did. It needs `pip install modelscope`.
"""

import os
import sys
import tempfile
from pathlib import Path

from modelscope_mock import Mock, files_of, mocking
from programs import HERE, output_of, parser, print_table

REPOSITORIES = {"model": "org/tiny-1.5", "dataset": "org/sums"}
TOKEN = "a-made-up-token"
LOG_IN = f"from modelscope_hub.config import HubConfig; HubConfig().save_token({TOKEN!r})"
DOWNLOAD = """
import json, sys
from modelscope import snapshot_download
print(json.dumps({"path": snapshot_download(sys.argv[1], repo_type=sys.argv[2])}))
"""


def main() -> None:
    nibble = parser(__doc__).parse_args().nibble
    commands = {
        "Nibble": lambda kind: (nibble, "fetch", REPOSITORIES[kind], "--hub", "modelscope"),
        "modelscope": lambda kind: (sys.executable, "-c", DOWNLOAD, REPOSITORIES[kind], kind),
    }
    rows: list[list[object]] = []
    with tempfile.TemporaryDirectory() as scratch, mocking(Mock({}, TOKEN)) as mock:
        # The listing of so many files has two pages.
        data = Path(scratch, "data/train")
        data.mkdir(parents=True)
        for number in range(250):
            (data / f"{number}.jsonl").write_text(f'{{"prompt": "{number}+1?", "response": "{number + 1}"}}\n')
        for kind, folder in [("model", HERE.parent / "tests/fixtures/llama"), ("dataset", data.parent)]:
            mock.repositories[f"{kind}s/{REPOSITORIES[kind]}"] = files_of(folder)
        for name in [name for name in os.environ if name.startswith("MODELSCOPE_") or name.endswith("_OFFLINE")]:
            del os.environ[name]
        # The client would otherwise look for the cloud region that it runs in.
        os.environ.update(MODELSCOPE_ENDPOINT=mock.url, MODELSCOPE_DOWNLOAD_INTRA_CLOUD="false")
        for kind in REPOSITORIES:
            for order in [("Nibble", "modelscope"), ("modelscope", "Nibble")]:
                os.environ["HOME"] = tempfile.mkdtemp(dir=scratch)
                output_of(sys.executable, "-c", LOG_IN)
                paths, downloads = set(), []
                for client in order:
                    mock.downloads.clear()
                    paths.add(output_of(*commands[client](kind), is_offline=False)[-1]["path"])
                    downloads.append(set(mock.downloads))
                rows.append([kind, *order, len(downloads[0]), len(downloads[0] & downloads[1]), len(paths) == 1])
    print_table(["Repository", "First", "Second", "Files of the first", "Downloaded again", "Same folder"], rows)
    sys.exit(any(row[-2:] != [0, True] or row[-3] == 0 for row in rows))


if __name__ == "__main__":
    main()
