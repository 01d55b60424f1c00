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

from jaxgd.engine import descent, sprint, transitions, walking
from jaxgd.engine.arrangement import arrange
from jaxgd.engine.lanes import Block, Lanes
from jaxgd.engine.record import Ends, Phase, Record, first_phase, open_ledger
from jaxgd.engine.task import Job, Task
from jaxgd.methods.protocol import Method, Point
from jaxgd.problem.problem import traits
from jaxgd.trees import full_products, only_if, select, usual_promotion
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
@full_products()
def settle(job: Job, platform: str, block: Block) -> Ends:
    (count, size), itemsize = block.starts.shape, block.starts.dtype.itemsize
    lanes = Lanes(job, block, arrange(job, size, itemsize, count, platform))
    ledger, history = open_ledger(job, block.starts, jnp)
    if first_phase(job) == Phase.SPRINT:
        arrangement = arrange(job.of_steps(), size, itemsize, count, platform)
        ledger = _sprint(Lanes(job, block, arrangement), ledger)
    return Ends.of(*_Pool(lanes, ledger).run(history)).filled(jnp)


def _sprint(lanes: Lanes, ledger: Record) -> Record:
    steps = lanes.job.task(lanes.block.arrays).max_steps
    ticks = lanes.arrangement.ticks
    laps = steps // ticks if ticks > 1 else 0
    odd = steps - laps * ticks

    def turn(number: Array, written: Record) -> Record:
        rows, targets = lanes.rows(number * lanes.width + lanes.offsets)
        own, records = lanes.own_arrays(rows), lanes.take(ledger, rows)

        def step(number: Array, stride: sprint.Stride) -> sprint.Stride:
            return lanes.each(functools.partial(sprint.step, number), own, stride, reads_f=True)

        def lap(number: Array, stride: sprint.Stride) -> sprint.Stride:
            first = odd + number * ticks
            return lax.fori_loop(0, ticks, lambda tick, old: step(first + tick, old), stride)

        first = lanes.each(sprint.begin, own, records)
        last = lanes.repeat(lambda count, _: count < odd, step, first)
        if ticks > 1:
            last = lax.fori_loop(jnp.int32(0), laps, lap, last)
        return lanes.put(
            written, targets, lanes.each(sprint.finish, own, records, last, reads_f=True)
        )

    return lax.fori_loop(jnp.int32(0), (lanes.block.count - 1) // lanes.width + 1, turn, ledger)


class _Pool:
    def __init__(self, lanes: Lanes, ledger: Record) -> None:
        self.lanes, self.ledger, task = lanes, ledger, lanes.job.outline
        self.stages = stages_for(ledger.x.shape[1], not task.method.safeguarded)
        self.shares_answers = type(task.method).evaluate is Method.evaluate and not task.minibatch
        # At the stray point of an idle lane, an inner solver may raise or hold up all lanes.
        self.rests_at_origin = lanes.width > 1 and traits(task.objective).irregular

    def run(self, history: Array | None) -> tuple[Record, Array | None]:
        lanes, ends = self.lanes, {name: getattr(self.ledger, name) for name in Ends._fields[:-1]}
        issued, lane, ends, history = self.drain(jnp.int32(0), self.empty(), ends, history)
        if width := lanes.arrangement.narrow:  # or a straggler would cost as much as a full pool
            arrangement = lanes.arrangement._replace(width=width, narrow=0)
            pool = _Pool(Lanes(lanes.job, lanes.block, arrangement), self.ledger)
            kept = jnp.argsort(lane.mode == _EMPTY)[:width]
            lane = jax.tree.map(lambda leaf: leaf.at[..., kept].get(mode="clip"), lane)
            ends, history = pool.drain(issued, lane, ends, history)[2:]
        return self.ledger._replace(**ends), history

    def drain(self, *first: Any) -> Any:
        """Until every start has been issued, and those that are left fit in the narrow pool."""
        lanes = self.lanes
        advance = self.in_step if lanes.arrangement.on_cpu or lanes.width == 1 else self.in_turn

        def turn(_: Array, carry: Any) -> Any:
            issued, lane, ends, history = carry
            issued, lane = self.refill(issued, lane)
            lane = self.change(lane, self.is_due(lane, Phase.DESCEND), _begin_descent)
            lane, history = advance(lane, history)
            lane = self.move_on(lane)
            is_done = self.is_due(lane, Phase.DONE)

            def write(ends: dict[str, Array]) -> dict[str, Array]:
                rows = jnp.where(is_done, lane.row, lanes.nowhere)
                return lanes.put(ends, rows, {name: getattr(lane.record, name) for name in ends})

            ends = only_if(jnp.any(is_done), write, ends)
            return issued, lane._replace(mode=jnp.where(is_done, _EMPTY, lane.mode)), ends, history

        def unfinished(_: Array, carry: Any) -> Array:
            left = jnp.sum(carry[1].mode != _EMPTY)
            return (carry[0] < lanes.block.count) | (left > lanes.arrangement.narrow)

        return lanes.repeat(unfinished, turn, first)

    def empty(self) -> _Lane:
        def parts(task: Task, record: Record) -> Any:
            case = transitions.case_of(task, record)
            states = (transitions.enter(s, task.problem(record.x), case)[1] for s in self.stages)
            return walking.begin(task, record), case, tuple(states)

        lanes, rows = self.lanes, self.lanes.offsets
        own, record = lanes.own_arrays(rows), lanes.take(self.ledger, rows)
        shapes = jax.eval_shape(lambda: lanes.each(parts, own, record))
        blank = jax.tree.map(lambda leaf: jnp.zeros(leaf.shape, leaf.dtype), shapes)
        mode = jnp.full_like(rows, _EMPTY)
        return _Lane(mode, rows >= 0, rows + lanes.nowhere, own, record, *blank)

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

    def in_step(self, lane: _Lane, history: Any) -> tuple[_Lane, Any]:
        """Ticks of all modes at once, until enough lanes wait. A test costs a CPU nothing."""

        def goes_on(count: Array, carry: tuple[_Lane, Any]) -> Array:
            waits, is_used = carry[0].waits, carry[0].mode != _EMPTY
            if self.lanes.width == 1:
                return ~waits
            busy, waiting = jnp.sum(~waits), jnp.sum(waits & is_used)
            return (busy > 0) & ((count == 0) | (_IDLE_SHARE * waiting < busy + waiting))

        def tick(_: Array, carry: tuple[_Lane, Any]) -> tuple[_Lane, Any]:
            (lane, history), (descends, examines) = carry, _busy(carry[0])
            told = self.answers(lane) if self.shares_answers else None
            descend = functools.partial(self.descend, lane, told)
            run, history = only_if(jnp.any(descends), descend, (lane.run, history))
            lane = only_if(jnp.any(examines), functools.partial(self.examine, told), lane)
            return _after_ticks(lane, run), history

        return self.lanes.repeat(goes_on, tick, (lane, history))

    def in_turn(self, lane: _Lane, history: Any) -> tuple[_Lane, Any]:
        """The descent and then the verdict, each until few lanes need it.

        A GPU waits for the host at every test, so the descent's ticks go in runs that have none.
        """
        arrangement, (descends, examines) = self.lanes.arrangement, _busy(lane)
        few, is_larger = arrangement.narrow // 2, jnp.sum(descends) >= jnp.sum(examines)

        def ticks(state: tuple[descent.Run, Any]) -> tuple[descent.Run, Any]:
            def tick(_: Array, state: Any) -> Any:
                return self.descend(lane, None, state)

            return lax.fori_loop(0, arrangement.ticks, tick, state)

        def many_descend(state: tuple[descent.Run, Any]) -> Array:
            return is_larger & (jnp.sum(descends & (state[0].ending == Ending.RUNNING)) > few)

        run, history = lax.while_loop(many_descend, ticks, (lane.run, history))
        examine = functools.partial(self.examine, None)
        lane = _after_ticks(lane, run)
        return lax.while_loop(lambda lane: jnp.sum(_busy(lane)[1]) > few, examine, lane), history

    def answers(self, lane: _Lane) -> Told:
        answer = functools.partial(_answer, self.rests_at_origin)
        return self.lanes.each(answer, lane.own, lane, reads_f=True)

    def descend(
        self, lane: _Lane, told: Told | None, state: tuple[descent.Run, Any]
    ) -> tuple[descent.Run, Any]:
        """A run that has ended keeps its result, so no lane needs protecting."""
        lanes, (run, history) = self.lanes, state
        is_new = _busy(lane)[0] & (run.ending == Ending.RUNNING)
        if self.rests_at_origin:
            x = lanes.where(is_new, run.proposal.x, lane.record.origin)
            run = run._replace(proposal=run.proposal._replace(x=x))
        run = lanes.each(_descend, lane.own, run, told, reads_f=True)
        if history is not None:
            places = (jnp.where(is_new, lane.row, lanes.nowhere), run.steps)
            history = lanes.put(history, places, lanes.each(descent.history_row, lane.own, run))
        return run, history

    def examine(self, told: Told | None, lane: _Lane) -> _Lane:
        told, examines = told or self.answers(lane), _busy(lane)[1]
        for number in range(len(self.stages)):
            chosen = examines & (lane.mode == number)
            lane = self.change(lane, chosen, functools.partial(self.hear, number), told)
        return lane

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


def _busy(lane: _Lane) -> tuple[Array, Array]:
    """Which lanes have a question of the descent, and which one of the verdict."""
    return ~lane.waits & (lane.mode == _DESCENDING), ~lane.waits & (lane.mode != _DESCENDING)


def _after_ticks(lane: _Lane, run: descent.Run) -> _Lane:
    waits = jnp.where(_busy(lane)[0], run.ending != Ending.RUNNING, lane.waits)
    return lane._replace(run=run, waits=waits)


def _begin_descent(task: Task, lane: _Lane) -> _Lane:
    run = walking.begin(task, lane.record)
    return lane._replace(mode=jnp.int32(_DESCENDING), waits=jnp.zeros((), bool), run=run)


def _answer(rests_at_origin: bool, task: Task, lane: _Lane) -> Told:
    problem = task.problem(lane.record.x)
    questions = descent.question(task, lane.run), transitions.question(problem, lane.case)
    x = jnp.where(lane.mode < 0, *questions)
    if rests_at_origin:
        x = jnp.where(lane.waits, problem.confine(lane.record.origin, x), x)
    return Told(x, *problem.value_and_grad(x))


def _descend(task: Task, run: descent.Run, told: Told | None) -> descent.Run:
    return walking.tick(task, run, descent.evaluate(task, run) if told is None else Point(*told))


def _open_case(task: Task, lane: _Lane) -> _Lane:
    record = walking.finish(task, lane.record, lane.run)
    if task.method.is_formula:  # one that sprinted has not descended
        record = select(lane.record.phase == Phase.DESCEND, record, lane.record)
    return lane._replace(record=record, case=transitions.case_of(task, record))


def _close_case(task: Task, lane: _Lane) -> _Lane:
    return lane._replace(record=transitions.after_verdict(task, lane.record, lane.case))


def _with_state(lane: _Lane, number: int, case: Case, state: Any) -> _Lane:
    states = (*lane.states[:number], state, *lane.states[number + 1 :])
    return lane._replace(case=case, states=states)
