"""The E step, in the quickest form that rounding does not spoil."""

from collections.abc import Callable, Sequence
from typing import Any

from fastem._engine.model import Model, Params
from fastem._engine.packed import Form, forms
from fastem._engine.passes import Reading, read_here
from fastem._engine.remote import read_remotely
from fastem._engine.rows import Rows
from fastem._engine.shortlists import Anchor, shortlisted
from fastem._engine.trial import Evaluation, Trial
from fastem._trees import owned, take

FLOAT32_ROWS = 16_384
"""Fewer rows than this gain nothing from float32."""

_REPEATS = 5  # each repeat about a better centre gains as many digits as float64 holds


class Engine:
    """Evaluates trials on some rows. A trial that comes again in the same arrays finds its pass
    already set up, which is what makes the iterations of a small fit cheap."""

    def __init__(self, rows: Rows) -> None:
        self.rows = rows
        self._bindings: dict[int, _Binding] = {}
        self._shortlisted: dict[int, tuple[Anchor, Engine]] = {}

    def evaluate(self, trials: Sequence[Trial]) -> list[Evaluation]:
        """Trials without shortlists share a read of the rows."""
        if not (self._shortlisted or any(trial.anchor for trial in trials)):
            return self._together(trials)
        whole = iter(self._together([trial for trial in trials if not trial.anchor]))
        return [self._on_shortlists(trial) or next(whole) for trial in trials]

    def _on_shortlists(self, trial: Trial) -> Evaluation | None:
        key, anchor = id(trial.out), trial.anchor
        if key in self._shortlisted and self._shortlisted[key][0] is not anchor:
            del self._shortlisted[key]  # first, so that the new ones have the memory
        if anchor is None:
            return None
        if key not in self._shortlisted:
            self._shortlisted[key] = anchor, Engine(shortlisted(self.rows, trial.model, anchor))
        return self._shortlisted[key][1]._together([trial])[0]

    def _together(self, trials: Sequence[Trial]) -> list[Evaluation]:
        """From one read of the rows, or from more where rounding demands it."""
        rows = self.rows
        read = read_here if rows.stream.local else read_remotely
        pending = {}
        for trial in trials:
            binding = self._bindings.get(id(trial.out)) or self._bind(trial)
            pending[binding] = binding.packed(trial.float32)
        bindings = list(pending)
        for repeat in range(_REPEATS + 2 if pending else 0):
            rows.meter.passes += 1
            read(rows, pending.values())
            for binding, reading in list(pending.items()):
                if again := binding.review(reading, repeat > _REPEATS):
                    pending[binding] = again
                else:
                    del pending[binding]
            if not pending:
                break
        return [binding.evaluation for binding in bindings]

    def _bind(self, trial: Trial) -> _Binding:
        """It keeps `trial.out` alive, and so its `id` unique."""
        binding = self._bindings[id(trial.out)] = _Binding(trial, self.rows)
        return binding


class _Binding:
    """A trial's passes, in whichever forms it has needed so far."""

    def __init__(self, trial: Trial, rows: Rows) -> None:
        self._trial, self._rows, self.evaluation = trial, rows, trial.out
        self._suits_float32: Callable[[], bool] = lambda: False
        if rows.float32 and (rows.size >= FLOAT32_ROWS or rows.listing):
            self._suits_float32 = trial.model.float32_check(trial.params, trial.live)
        self._forms = [forms(trial.model, float32, rows.size) for float32 in (False, True)]
        if rows.listing:
            self._forms = [
                [own[-1]._replace(gathered=rows.listing.gathered)] for own in self._forms
            ]
        self._readings: dict[Form, Reading] = {}

    def _reading(self, form: Form) -> Reading:
        if form not in self._readings:
            self._readings[form] = Reading(self._trial, self._rows, form)
        return self._readings[form]

    def packed(self, float32: bool) -> Reading:
        for form in self._forms[float32 and self._suits_float32()]:
            if (reading := self._reading(form)).pack():
                break
        return reading

    def review(self, reading: Reading, last_try: bool) -> Reading | None:
        """Finish a pass or, if rounding has spoilt it, return how to repeat it."""
        model, params, live, out, *_ = self._trial
        if reading.too_coarse:
            return self.packed(float32=False)
        if reading.spoilt[0] and not last_try:
            (again := self._reading(self._forms[False][-1])).pack(about=owned(out.stats))
            return again
        if model.has_prior:
            out.objective[live] += model.log_prior(take(params, live)) / self._rows.count
        self.evaluation = out._replace(float32=True) if reading.float32 else out
        return None


def evaluate(rows: Rows, model: Model, params: Params, **options: Any) -> Evaluation:
    """One pass, with the `options` of a `Trial`."""
    return Engine(rows).evaluate([Trial.of(model, params, **options)])[0]
