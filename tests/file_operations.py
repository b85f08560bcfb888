"""Does random things to the files under a folder, and prints what came of each.

    python file_operations.py FOLDER SEED

Run with and without the guard, it has to print the same.
"""

import glob
import os
import random
import shutil
import sys
from pathlib import Path

FOLDERS = ["", "runs/", "runs/old/", "latest/", "new/", "runs/../new/"]
NAMES = ["a.pt", "b.pt", "best", "old", "new"]
OPERATIONS_PER_RUN = 150


def write(path, mode):
    with open(path, mode) as file:
        return file.write(f"<{random.random()}>")


def tree(path):
    return sorted((top, sorted(folders), sorted(files)) for top, folders, files in os.walk(path))


ON_ONE_PATH = {
    "write": lambda path: write(path, "w"),
    "append": lambda path: write(path, "a"),
    "update": lambda path: write(path, "r+"),
    "create": lambda path: write(path, "x"),
    "read": lambda path: Path(path).read_text(),
    "write_text": lambda path: Path(path).write_text("text"),
    "touch": lambda path: Path(path).touch(),
    "truncate": lambda path: os.truncate(path, 3),
    "kind": lambda path: (os.path.isfile(path), os.path.isdir(path), os.path.islink(path)),
    "mkdir": os.mkdir,
    "makedirs": lambda path: os.makedirs(path, exist_ok=True),
    "remove": os.remove,
    "rmdir": os.rmdir,
    "rmtree": shutil.rmtree,
    "listdir": lambda path: sorted(os.listdir(path)),
    "glob": lambda path: sorted(glob.glob(os.path.dirname(path) + "/*.pt")),
    "symlink": lambda path: os.symlink("a.pt", path),
    "walk": tree,
}
ON_TWO_PATHS = {"replace": os.replace, "copy": shutil.copyfile, "copy2": shutil.copy2}


def main(root, seed):
    random.seed(seed)
    operations = {**ON_ONE_PATH, **ON_TWO_PATHS}
    for _ in range(OPERATIONS_PER_RUN):
        name = random.choice(list(operations))
        count = 2 if name in ON_TWO_PATHS else 1
        paths = [f"{root}/{random.choice(FOLDERS)}{random.choice(NAMES)}" for _ in range(count)]
        try:
            result = operations[name](*paths)
        except OSError:
            result = "failed"
        print(repr((name, paths, result)).replace(root, ""))
    for top, _, files in tree(root):
        for path in (os.path.join(top, name) for name in files):
            print(path.replace(root, ""), os.path.isfile(path) and Path(path).read_text())


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]))
