"""The fork server: imports the libraries once, and forks a trial for each connection."""

from __future__ import annotations

import json
import os
import signal
import socket

from .messages import SOCKET_FILE, Launch, read_orders
from .preload import warm_up
from .rank_launcher import launch_trial


def serve() -> None:
    orders = read_orders()
    home = os.getcwd()
    os.chdir(orders.notes)  # a socket's path may have only 107 bytes
    listener = socket.socket(socket.AF_UNIX)
    listener.bind(SOCKET_FILE)
    listener.listen(64)
    os.chdir(home)
    warm_up(orders.preload or [], orders.sizer_path)
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    while True:
        with listener.accept()[0] as client:
            with client.makefile("rb") as lines:
                request = json.loads(lines.readline() or "{}")
            if "preload" in request:
                warm_up(request["preload"], orders.sizer_path)
            elif "launch" in request and os.fork() == 0:
                try:
                    listener.close()
                    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
                    launch_trial(Launch(*request["launch"]), client)
                finally:
                    os._exit(0)
