"""Several candidates, each fitted to all rows, as one Classifier."""

import dataclasses
import functools
import os
from typing import TYPE_CHECKING, Any, NoReturn

import jax
import numpy as np

from jaxclass.core.data import backend
from jaxclass.core.model import Info
from jaxclass.engine.grid import Grid
from jaxclass.engine.resources import Resources, cores
from jaxclass.engine.running import in_threads
from jaxclass.engine.task import Task
from jaxclass.inputs.features import Features
from jaxclass.models.wrappers.averaging import Members
from jaxclass.models.wrappers.mixture import Mixture
from jaxclass.results import reports
from jaxclass.results.classifier import Classifier, fit_classifier
from jaxclass.selection.blending import mixed
from jaxclass.storage.files import save_parts

if TYPE_CHECKING:
    import pandas

_OWN_FEATURES = ("missing", "fill", "imputed")  # The fields in which the members' Features differ.
_MOST_AT_ONCE = 2  # Refits. One is traced while the other compiles.


@dataclasses.dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Blend(Classifier):
    """A Classifier whose posteriors are a weighted mean of its members', from `CrossValidation.blend`.

    Attributes:
        classifiers: The members, in the order of the rows of `members`.
    """

    classifiers: tuple[Classifier, ...]
    _grid: Grid
    _places: tuple[int, ...]  # Of the members, in the grid that was searched.
    _weights: tuple[float, ...]

    @property
    def members(self) -> "pandas.DataFrame":
        """Each member's settings and `weight`, the heaviest first, by its place in the grid."""
        table = reports.with_settings(self._grid, np.arange(len(self._grid)), {"weight": self._weights})
        return table.set_axis(list(self._places))

    @property
    def columns(self) -> dict[Any, str] | None:
        """As the heaviest member reads them."""
        return self.classifiers[0].columns

    def __repr__(self) -> str:
        count = len(self.classifiers)
        outputs = f"{len(self.classes)} classes" if self.targets is None else f"{len(self.targets)} targets"
        return f"<Blend of {count} member{'s' * (count > 1)}, for {outputs}>"

    def __str__(self) -> str:
        return self._summary().text()

    def _repr_html_(self) -> str:
        return self._summary().html()

    def _summary(self) -> reports.Summary:
        return reports.Summary(repr(self).strip("<>"), self.members, [], reports.about_fits(self.info))

    def coefficients(self) -> NoReturn:
        raise ValueError("a blend is not linear; see the coefficients of each member in .classifiers")

    def importances(self, feature_names: Any = None) -> NoReturn:
        raise ValueError("a blend has none of its own; use cv.importances(), or a member in .classifiers")

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write one file for `jaxclass.load`, with all the members."""
        plain = {
            "classes": self.classes,
            "targets": self.targets,
            "features": self._features,
            "present": self._present,
            "places": self._places,
            "weights": self._weights,
        }
        with_code = {"grid": self._grid, "members": list(map(_own_parts, self.classifiers))}
        save_parts(path, "Blend", plain, with_code, self._probed_scores)

    def _scores_of_values(self, values: Any) -> np.ndarray:
        return mixed((member._scores_of_values(values) for member in self.classifiers), self._weights)

    def _scores_of(self, encoded: Any, rows: np.ndarray) -> np.ndarray:
        return mixed((member._scores_of(encoded, rows) for member in self.classifiers), self._weights)


def _own_parts(member: Classifier) -> dict[str, Any]:
    return {
        "model": member.model,
        "params": member.params,
        "info": member.info,
        "encoding": member._encoding,
        "features": {name: getattr(member._features, name) for name in _OWN_FEATURES},
    }


def restored(members: list[dict[str, Any]], features: Features, **saved: Any) -> Blend:
    """From the parts that `Blend.save` wrote."""
    classifiers = [
        Classifier(
            model=own["model"],
            params=own["params"],
            info=own["info"],
            classes=saved["classes"],
            targets=saved["targets"],
            _features=dataclasses.replace(features, **own["features"]),
            _present=saved["present"],
            _encoding=own["encoding"],
        )
        for own in members
    ]
    return _blend_of(classifiers, saved["grid"], saved["places"], saved["weights"])


def fit_blend(
    grid: Grid, weights: dict[int, float], task: Task[Features], resources: Resources
) -> tuple[Blend, list[str]]:
    """Fit these candidates to all rows, and say what the user should know about them."""
    members = dataclasses.replace(grid, candidates=tuple(grid.candidates[place] for place in weights))
    fits = (functools.partial(fit_classifier, model, task, resources) for model in members.models)
    workers = 1 if resources.placement.devices or backend() != "cpu" else min(cores(), _MOST_AT_ONCE)
    classifiers, notes = zip(*in_threads(fits, workers), strict=True)
    blend = _blend_of(list(classifiers), members, tuple(weights), tuple(weights.values()))
    return blend, list(dict.fromkeys(note for own in notes for note in own))


def _blend_of(
    classifiers: list[Classifier], grid: Grid, places: tuple[int, ...], weights: tuple[float, ...]
) -> Blend:
    first = classifiers[0]
    each = jax.tree.map(lambda *flags: np.array(flags), *(member.info for member in classifiers))
    info = Info(
        converged=bool(each.converged.all()),
        separable=bool(each.separable.any()),
        rejected=bool(each.rejected.any()),
    )
    present: Any = np.ones(first._shape, bool) if first._present is None else first._present
    filling = (member._features for member in classifiers if member._features.fills_gaps)
    return Blend(
        model=Mixture(tuple(member.model for member in classifiers), weights),
        params=Members(tuple(member.params for member in classifiers), present),
        info=info,
        classes=first.classes,
        targets=first.targets,
        _features=next(filling, first._features),
        _present=first._present,
        classifiers=tuple(classifiers),
        _grid=grid,
        _places=places,
        _weights=weights,
    )
