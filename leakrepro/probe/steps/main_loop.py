"""Picks the loop whose iterations count as steps."""

from __future__ import annotations

from time import monotonic
from types import CodeType, FrameType

from ..hooking.fault_isolation import guarded
from ..recording.recorder import Recorder
from .loop_markers import LineMark, LoopMarks, Mark
from .loops import Loop, main_loop
from .source_outline import outline

# Any loop may turn out to be the main one, so each is sampled for its first iterations.
YOUNG_ITERATIONS = 32
# Watching costs about a microsecond an iteration, which a hot loop feels after this many.
HOT_ITERATIONS = 50_000
MAX_FUNCTIONS = 20_000


class MainLoopPicker:
    """Counts every loop's iterations, and tells the recorder when the `leader` changes."""

    def __init__(self, recorder: Recorder, finder: LoopMarks | LineMark) -> None:
        self.recorder = recorder
        self.finder = finder
        self.leader: Loop | None = None
        # A loop that began before this time is outranked by another source of steps.
        self.closed_until = 0.0
        self.awaits_model_call = False
        self._loops: list[Loop] = []
        # The code object is kept, so that its id is not reused.
        self._marks: dict[int, tuple[CodeType, dict[int, Mark]]] = {}

    def marks(self, code: CodeType) -> dict[int, Mark]:
        """The marks in this code, by line."""
        known = self._marks.get(id(code))
        if known:
            return known[1]
        if not self.finder.covers(code.co_filename) or len(self._marks) >= MAX_FUNCTIONS:
            return {}
        found = {mark.line: mark for mark in self.finder.find(code)}
        self._marks[id(code)] = (code, found)
        return found

    @property
    def is_settled(self) -> bool:
        return self.leader is not None and self.leader.steps >= YOUNG_ITERATIONS

    @property
    def is_in_main_loop(self) -> bool:
        return self.leader is not None and not self.leader.is_provisional

    def give_up(self) -> None:
        """Records that loops are no longer watched, as the program has its own trace function."""
        self.recorder.journal.event("loops-unwatched", time=monotonic())

    def count_iteration(self, loop: Loop, frame: FrameType) -> None:
        loop.count_iteration(monotonic())
        if loop.steps >= loop.review_at:
            self._review(loop, frame)
        leader = self.leader
        if loop is leader or loop.steps <= YOUNG_ITERATIONS or (leader and loop is leader.parent):
            if loop is self.recorder.counted or not self._is_inner_detail(loop):
                self.recorder.tick(loop)
            loop.resume(monotonic())

    def model_called(self, frame: FrameType) -> None:
        self.awaits_model_call = False
        for loop in self.open_loops(frame):
            loop.calls_model = True

    def open_loops(self, frame: FrameType | None) -> list[Loop]:
        """The loops that are running around this frame, innermost first."""
        found = []
        while frame is not None:
            line = frame.f_lineno
            loops = [mark.loop for mark in self.marks(frame.f_code).values()]
            loops = [loop for loop in loops if loop.steps and line in loop.lines]
            found += sorted(loops, key=lambda loop: len(loop.lines))
            frame = frame.f_back
        return found

    def _may_be_set_up(self, frame: FrameType | None) -> bool:
        around = self.open_loops(frame)
        if any(one.calls_model or one.is_endless for one in around):
            return False
        while frame is not None:
            code, line = frame.f_code, frame.f_lineno
            if self.finder.covers(code.co_filename):
                own = [mark.loop for mark in self.marks(code).values() if line in mark.loop.lines]
                after = max([line, *(one.lines[-1] for one in own)])
                if outline(code.co_filename).has_work_after(code.co_name, after):
                    return True
            frame = frame.f_back
        return False

    def _is_inner_detail(self, loop: Loop) -> bool:
        return self.is_settled and loop.is_inside(self.leader)

    @guarded("finding the main loop")
    def _review(self, loop: Loop, frame: FrameType) -> None:
        loop.review_at = loop.steps + 1 + min(loop.steps // 8, 4096)
        if loop.steps == 1:
            self._loops.append(loop)
        around = self.open_loops(frame)
        if loop in around:
            around = around[around.index(loop) + 1 :]
        loop.parent = next((o for o in around if o is not loop and not o.is_inside(loop)), None)
        if loop.source == "loader":
            # A loader that only library code iterates is feeding that library's model.
            loop.calls_model = loop.parent is None or loop.parent.calls_model
        elif not loop.calls_model and loop.steps <= YOUNG_ITERATIONS:
            self.awaits_model_call = True
        if loop.source == "loop" and loop.steps <= YOUNG_ITERATIONS:
            loop.is_provisional = self._may_be_set_up(frame)

        self.leader = main_loop(self._loops)
        began_later = self.leader.first_iteration > self.closed_until
        if began_later and (self.is_settled or not self.closed_until):
            self.recorder.count(self.leader)
        must_count = loop.source == "line" or (loop is self.leader and self.recorder.last_step)
        if loop.steps >= HOT_ITERATIONS and loop.is_hot and not must_count:
            loop.retired = True
