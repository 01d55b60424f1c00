"""A block of starts as one XLA program, which evaluates the objective at one place.

Each lane is in a mode: the descent, or a stage of the verdict. A tick answers every lane's question
at once. Between runs of ticks, lanes that wait go on to their next mode, or to the next start.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxgd.engine import descent, sprint, transitions
from jaxgd.engine.arrangement import arrange
from jaxgd.engine.lanes import Block, Lanes
from jaxgd.engine.record import Ends, Phase, Record, first_phase, open_ledger
from jaxgd.engine.task import Job, Task
from jaxgd.methods.protocol import Method, Point
from jaxgd.trees import only_if, select, usual_promotion
from jaxgd.verdict import stages_for
from jaxgd.verdict.case import Case, Told
from jaxgd.verdict.table import Ending

_EMPTY, _DESCENDING = -2, -1  # the other modes are the numbers of the verdict's stages
_IDLE_SHARE = 8  # on a CPU, ticks stop once one lane in so many waits


class _Lane(NamedTuple):
    mode: Array
    waits: Array  # its mode has no more questions
    row: Array
    own: list[Array]  # its part of the arrays that vary
    record: Record
    run: descent.Run
    case: Case
    states: tuple[Any, ...]  # each stage's own


@usual_promotion()
def settle(job: Job, platform: str, block: Block) -> Ends:
    (count, size), itemsize = block.starts.shape, block.starts.dtype.itemsize
    lanes = Lanes(job, block, arrange(job, size, itemsize, count, platform))
    ledger, history = open_ledger(job, block.starts, jnp)
    if first_phase(job) == Phase.SPRINT:
        ledger = _sprint(lanes, ledger)
    return Ends.of(*_Pool(lanes, ledger).run(history), jnp)


def _sprint(lanes: Lanes, ledger: Record) -> Record:
    steps = lanes.job.task(lanes.block.arrays).max_steps

    def turn(number: Array, written: Record) -> Record:
        rows, targets = lanes.rows(number * lanes.width + lanes.offsets)
        own, records = lanes.own_arrays(rows), lanes.take(ledger, rows)
        last = lanes.repeat(
            lambda count, _: count < steps,
            lambda stride: lanes.each(sprint.step, own, stride, reads_f=True),
            lanes.each(sprint.begin, own, records),
        )
        return lanes.put(
            written, targets, lanes.each(sprint.finish, own, records, last, reads_f=True)
        )

    return lax.fori_loop(jnp.int32(0), (lanes.block.count - 1) // lanes.width + 1, turn, ledger)


class _Pool:
    def __init__(self, lanes: Lanes, ledger: Record) -> None:
        self.lanes, self.ledger, self.stages = lanes, ledger, stages_for(ledger.x.shape[1])
        self.shares_answers = type(lanes.job.outline.method).evaluate is Method.evaluate

    def run(self, history: Array | None) -> tuple[Record, Array | None]:
        lanes = self.lanes

        def turn(carry: Any) -> Any:
            issued, lane, ends, history = carry
            issued, lane = self.refill(issued, lane)
            lane = self.change(lane, self.is_due(lane, Phase.DESCEND), _begin_descent)
            lane, history = lanes.repeat(self.keeps_ticking, self.tick, (lane, history))
            lane = self.move_on(lane)
            is_done = self.is_due(lane, Phase.DONE)

            def write(ends: dict[str, Array]) -> dict[str, Array]:
                rows = jnp.where(is_done, lane.row, lanes.nowhere)
                return lanes.put(ends, rows, {name: getattr(lane.record, name) for name in ends})

            ends = only_if(jnp.any(is_done), write, ends)
            return issued, lane._replace(mode=jnp.where(is_done, _EMPTY, lane.mode)), ends, history

        def unfinished(_: Array, carry: Any) -> Array:
            return (carry[0] < lanes.block.count) | jnp.any(carry[1].mode != _EMPTY)

        ends = {name: getattr(self.ledger, name) for name in Ends._fields[:-1]}
        ends, history = lanes.repeat(unfinished, turn, (jnp.int32(0), self.empty(), ends, history))[
            2:
        ]
        return self.ledger._replace(**ends), history

    def empty(self) -> _Lane:
        def parts(task: Task, record: Record) -> Any:
            case = transitions.case_of(task, record)
            states = (transitions.enter(s, task.problem(record.x), case)[1] for s in self.stages)
            return record, descent.begin(task, record), case, tuple(states)

        lanes, rows = self.lanes, self.lanes.offsets
        own = lanes.own_arrays(rows)
        shapes = jax.eval_shape(lambda: lanes.each(parts, own, lanes.take(self.ledger, rows)))
        blank = jax.tree.map(lambda leaf: jnp.zeros(leaf.shape, leaf.dtype), shapes)
        return _Lane(jnp.full_like(rows, _EMPTY), rows >= 0, rows + lanes.nowhere, own, *blank)

    def is_due(self, lane: _Lane, phase: Phase) -> Array:
        return lane.waits & (lane.mode != _EMPTY) & (lane.record.phase == phase)

    def change(
        self, lane: _Lane, chosen: Array, function: Callable[..., _Lane], *more: Any
    ) -> _Lane:
        """`function(task, lane, *more)` in the chosen lanes."""
        return self.lanes.update(
            chosen, lambda old: self.lanes.each(function, old.own, old, *more), lane
        )

    def refill(self, issued: Array, lane: _Lane) -> tuple[Array, _Lane]:
        lanes, is_free = self.lanes, lane.mode == _EMPTY
        order = jnp.cumsum(is_free, dtype=jnp.int32).reshape(is_free.shape)
        rows, targets = lanes.rows(issued + order - 1)
        takes = is_free & (targets != lanes.nowhere)

        def load(lane: _Lane) -> _Lane:
            mode, record = jnp.full_like(rows, _DESCENDING), lanes.take(self.ledger, rows)
            return lane._replace(mode=mode, row=rows, own=lanes.own_arrays(rows), record=record)

        return issued + jnp.sum(takes, dtype=jnp.int32), lanes.update(takes, load, lane)

    def keeps_ticking(self, count: Array, carry: tuple[_Lane, Any]) -> Array:
        lane, arrangement = carry[0], self.lanes.arrangement
        if self.lanes.width == 1:
            return ~lane.waits
        if not arrangement.on_cpu:
            return count < arrangement.ticks
        busy, waiting = (
            jnp.sum(flags) for flags in (~lane.waits, lane.waits & (lane.mode != _EMPTY))
        )
        return (busy > 0) & ((count == 0) | (_IDLE_SHARE * waiting < busy + waiting))

    def tick(self, carry: tuple[_Lane, Any]) -> tuple[_Lane, Any]:
        lanes, (lane, history) = self.lanes, carry
        descends = ~lane.waits & (lane.mode == _DESCENDING)
        examines = ~lane.waits & ~descends
        told = lanes.each(_answer, lane.own, lane, reads_f=True) if self.shares_answers else None

        def descend(state: tuple[descent.Run, Any]) -> tuple[descent.Run, Any]:
            # A run that has ended keeps its result, so no lane needs protecting.
            run, history = lanes.each(_descend, lane.own, state[0], told, reads_f=True), state[1]
            if history is not None:
                places = (jnp.where(descends, lane.row, lanes.nowhere), run.steps)
                history = lanes.put(history, places, lanes.each(descent.history_row, lane.own, run))
            return run, history

        def examine(lane: _Lane) -> _Lane:
            answer = told or lanes.each(_answer, lane.own, lane, reads_f=True)
            for number in range(len(self.stages)):
                chosen = examines & (lane.mode == number)
                lane = self.change(lane, chosen, functools.partial(self.hear, number), answer)
            return lane

        run, history = only_if(jnp.any(descends), descend, (lane.run, history))
        lane = only_if(jnp.any(examines), examine, lane)
        waits = jnp.where(descends, run.ending != Ending.RUNNING, lane.waits)
        return lane._replace(run=run, waits=waits), history

    def move_on(self, lane: _Lane) -> _Lane:
        """Each lane that waits leaves its mode, and enters the first later one that it needs."""
        was_descending = lane.waits & (lane.mode == _DESCENDING)
        lane = self.change(lane, was_descending, _open_case)
        for number, stage in enumerate(self.stages):
            leave = functools.partial(self.leave, number)
            lane = self.change(lane, lane.waits & (lane.mode == number), leave)
            is_due = self.is_due(lane, Phase.EXAMINE) & (lane.mode < number + stage.repeats)
            is_due &= self.lanes.each(functools.partial(self.wants, number), lane.own, lane.case)
            lane = self.change(lane, is_due, functools.partial(self.enter, number))
        return self.change(lane, self.is_due(lane, Phase.EXAMINE), _close_case)

    def wants(self, number: int, task: Task, case: Case) -> Array:
        return jnp.asarray(self.stages[number].wanted(task.problem(case.end.x), case))

    def enter(self, number: int, task: Task, lane: _Lane) -> _Lane:
        case, state = transitions.enter(self.stages[number], task.problem(lane.record.x), lane.case)
        lane = _with_state(lane, number, case, state)
        return lane._replace(mode=jnp.int32(number), waits=jnp.zeros((), bool))

    def hear(self, number: int, task: Task, lane: _Lane, told: Told) -> _Lane:
        stage, problem = self.stages[number], task.problem(lane.record.x)
        case, state = transitions.hear(stage, problem, lane.case, lane.states[number], told)
        lane = _with_state(lane, number, case, state)
        return lane._replace(waits=~stage.goes_on(problem, case, state))

    def leave(self, number: int, task: Task, lane: _Lane) -> _Lane:
        problem, state = task.problem(lane.record.x), lane.states[number]
        return lane._replace(case=self.stages[number].leave(problem, lane.case, state))


def _begin_descent(task: Task, lane: _Lane) -> _Lane:
    run = descent.begin(task, lane.record)
    return lane._replace(mode=jnp.int32(_DESCENDING), waits=jnp.zeros((), bool), run=run)


def _answer(task: Task, lane: _Lane) -> Told:
    problem = task.problem(lane.record.x)
    questions = descent.question(task, lane.run), transitions.question(problem, lane.case)
    x = jnp.where(lane.mode < 0, *questions)
    return Told(x, *problem.value_and_grad(x))


def _descend(task: Task, run: descent.Run, told: Told | None) -> descent.Run:
    return descent.tick(task, run, descent.evaluate(task, run) if told is None else Point(*told))


def _open_case(task: Task, lane: _Lane) -> _Lane:
    record = transitions.after_descent(task, lane.record, lane.run)
    if task.method.is_formula:  # one that sprinted has not descended
        record = select(lane.record.phase == Phase.DESCEND, record, lane.record)
    return lane._replace(record=record, case=transitions.case_of(task, record))


def _close_case(task: Task, lane: _Lane) -> _Lane:
    return lane._replace(record=transitions.after_verdict(task, lane.record, lane.case))


def _with_state(lane: _Lane, number: int, case: Case, state: Any) -> _Lane:
    states = (*lane.states[:number], state, *lane.states[number + 1 :])
    return lane._replace(case=case, states=states)
