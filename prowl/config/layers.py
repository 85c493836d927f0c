"""Settings come in layers: the defaults, a preset, what the workspace remembers, a file and then overrides."""

import math
import re
from dataclasses import dataclass
from functools import cache, reduce
from typing import TYPE_CHECKING, Any, cast

from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from prowl.config import schedule, variants
from prowl.config.presets import DEFAULT, ON_A_CLUSTER, PRESETS
from prowl.config.reading import FIELDS, Settings
from prowl.config.schema import Config
from prowl.config.variants import merged as _merged
from prowl.errors import ConfigError
from world_model import families

if TYPE_CHECKING:
    from world_model.data.spec import WorldSpec

_RUNNING = (
    "world.python",
    "world.workers",
    "world.timeout_s",
    "world.probe_steps",
    "world.failure_share",
    "world.infos",
)
# Stored data and weights depend on these, so a workspace keeps the values that it began with.
FIXED = tuple(
    key
    for key in FIELDS
    if key.startswith(("world.", "model."))
    or key in ("seed", "agents.width", "agents.learner", "agents.memory", "store.url", "registry.url")
    if key not in _RUNNING
)
_PLACES = ("store.url", "registry.url")

_URL_PASSWORD = re.compile(r"(?<=://)([^:/@\s]*):(?!\$\{)[^\s]*@")
_QUERY_PASSWORD = re.compile(r"(?<=[?&])(ssl)?password=(?!\$\{)[^&]*&?")
_SECRET_NAME = re.compile(r"(^|_)(password|passwd|secret|secret_key|api_?key|token)$", re.IGNORECASE)


@dataclass(frozen=True)
class Choices:
    """This is what a user asked for. Interpolations such as `${oc.env:NAME}` stay unresolved here."""

    preset: str = DEFAULT
    settings: Settings | None = None

    def updated(self, preset: str | None, *layers: Settings) -> "Choices":
        merged = reduce(_merged, layers, self.settings or {})
        return Choices(preset or self.preset, merged)

    def resolve(self) -> Config:
        """Merges the layers, resolves interpolations and checks every value."""
        if self.preset not in PRESETS:
            raise ConfigError(f"There is no preset {self.preset!r}. Presets: {', '.join(PRESETS)}.")
        for table in ("kwargs", "variants"):
            _refuse_literal_secrets((self.settings or {}).get("world", {}).get(table, {}), f"world.{table}")
        try:
            config = OmegaConf.to_object(self._merged())
        except OmegaConfBaseException as error:
            raise ConfigError(f"{error.full_key or 'A setting'} can't be used: {str(error).splitlines()[0]}") from None
        assert isinstance(config, Config)
        _check(config)
        return config

    def shown(self) -> dict[str, Any]:
        """Returns every setting by key, with interpolations left as written and no password."""
        merged = OmegaConf.to_container(self._merged())
        return {
            key: without_password(reduce(lambda holder, name: holder[name], key.split("."), cast(Any, merged)))
            for key in FIELDS
        }

    def for_world(self, spec: "WorldSpec") -> "Choices":
        """Settles the model family by the world's spaces, and the effort by its size, in a new workspace."""
        settings, config = self.settings or {}, self.resolve()
        if has_begun(settings):
            return self
        family = families.suiting(spec).name if config.model.architecture == "auto" else config.model.architecture
        crowded = len(spec.entities) > schedule.CROWD and "effort" not in settings | PRESETS[self.preset]
        lighter = {"effort": round(config.effort * schedule.CROWD_EFFORT, 2)} if crowded else {}
        return self.updated(None, {"model": {"architecture": family}, **lighter})

    def _merged(self) -> Any:
        schema, settings, preset = _schema(), self.settings or {}, PRESETS[self.preset]
        placed = ON_A_CLUSTER.get(self.preset, {}) if settings.get("ray", {}).get("address") else {}
        family = families.named(OmegaConf.select(OmegaConf.create(settings), "model.architecture", default="auto"))
        defaults: Any = OmegaConf.merge(schema, family.defaults, preset, family.presets.get(self.preset, {}), placed)
        merged: Any = OmegaConf.merge(defaults, _without_unset_lengths(settings))

        # A value that is out of range is refused by name later, so here it only mustn't do harm.
        cap, counted = max(0, merged.budget.real_steps or 0), "cycles" in settings or self.preset == "smoke"
        if cap and not has_begun(settings) and "per_cycle" not in settings.get("budget", {}):
            merged.budget.per_cycle = schedule.cycle_size(cap, max(1, merged.cycles) if counted else None)
        per_cycle = max(1, merged.budget.per_cycle)
        if cap and not counted:
            merged.cycles = min(max(1, round(cap / per_cycle)), FIELDS["cycles"].metadata["high"])
        if "effort" not in settings | preset:
            merged.effort = min(schedule.effort(per_cycle), FIELDS["effort"].metadata["high"])
        for section, name in (key.split(".") for key in schedule.LENGTHS):
            if settings.get(section, {}).get(name) is None and math.isfinite(merged.effort):
                merged[section][name] = max(1, round(defaults[section][name] * merged.effort))
        return merged

    def to_save(self, begun: bool = True) -> "Choices":
        """Spells out the fixed settings, and removes passwords. Until a workspace has `begun`, few are fixed."""
        settings, config = _merged({}, self.settings or {}), self.resolve()
        for key in FIXED if begun else ("world.name", *_PLACES):
            if key == variants.KEY:  # It has no default to keep, and an earlier release can't read the key.
                continue
            *section, name = key.split(".")
            holder = settings.setdefault(section[0], {}) if section else settings
            holder.setdefault(name, value_of(config, key))
        if begun and config.budget.real_steps:  # A later cap must leave the size of the cycles as it is.
            settings["budget"].setdefault("per_cycle", config.budget.per_cycle)
        settings["registry"]["url"] = without_password(settings["registry"]["url"])
        return Choices(self.preset, settings)


@cache
def _schema() -> Any:
    """Building it is slow, and a merge only copies it."""
    return OmegaConf.structured(Config)


def _without_unset_lengths(settings: Settings) -> Settings:
    """A length of training that is set to null has its default."""
    kept = _merged({}, settings)
    for section, name in (key.split(".") for key in schedule.LENGTHS):
        if kept.get(section, {}).get(name, 0) is None:
            del kept[section][name]
    return kept


def has_begun(saved: Settings) -> bool:
    """Says whether these settings were saved for a run, and not only so that the workspace could hold something."""
    spelt_out = (("world", "adapter"), ("world", "max_steps"), ("model", "width"), ("model", "layers"))
    return "seed" in saved and all(name in saved.get(section, {}) for section, name in spelt_out)


def value_of(config: Config, key: str) -> Any:
    return reduce(getattr, key.split("."), config)


def without_password(url: Any) -> Any:
    return _QUERY_PASSWORD.sub("", _URL_PASSWORD.sub(r"\1@", url)) if isinstance(url, str) else url


def refuse_changes(before: Config, after: Config, store: str, begun: bool = True) -> None:
    """Refuses a change to a fixed setting. `store` is the kind of store that `auto` has come to mean here."""
    for key in FIXED if begun else _PLACES:
        old, new = (without_password(value_of(config, key)) for config in (before, after))
        if old != new and not (key == "store.url" and {old, new} <= {"auto", store}):
            change = (
                "differs"
                if key in ("world.kwargs", variants.KEY)
                else f"is {store if key == 'store.url' else old} here, and can't become {new}"
            )
            raise ConfigError(
                f"This workspace has begun: its {key} {change}. "
                + (
                    "`prowl copy` takes it to another."
                    if key.endswith(".url")
                    else "For a new experiment, pass --workspace with a new folder. "
                    "`prowl fork` takes the models to a changed simulator."
                )
            )


def _refuse_literal_secrets(kwargs: Settings, prefix: str) -> None:
    for name, value in kwargs.items():
        if isinstance(value, dict):
            _refuse_literal_secrets(value, f"{prefix}.{name}")
        elif (
            isinstance(value, str)
            and value
            and "${" not in value
            and (_SECRET_NAME.search(name) or without_password(value) != value)
        ):
            raise ConfigError(
                f"{prefix}.{name} looks like a secret, and settings are saved. Put it in an environment variable, "
                f"and write '{prefix}.{name}=${{oc.env:NAME}}'."
            )


def _check(config: Config) -> None:
    for key, field in FIELDS.items():
        value, low, high, choices = (
            value_of(config, key),
            *(field.metadata[name] for name in ("low", "high", "choices")),
        )
        if choices and value not in choices:
            raise ConfigError(f"{key} must be {' or '.join(choices)}, not {value!r}.")
        if low is not None and value is not None and (math.isnan(value) or not low <= value <= high):
            raise ConfigError(f"{key} must be from {low:,} to {high:,}, not {value}.")
    store = config.store
    if any("@" in (url or "") for url in (store.url, store.endpoint)):
        raise ConfigError(
            "Leave credentials out of store.url and store.endpoint: set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY."
        )
    if re.search(r"@|\?(?!api-version=[\w.-]+$)", config.llm.url or ""):
        raise ConfigError(
            "llm.url is saved, so it can't hold credentials or a query. Use PROWL_LLM_URL and PROWL_LLM_API_KEY."
        )
    if store.url not in ("auto", "minio", "folder") and not re.fullmatch(r"s3://[^/]+(/.*)?", store.url):
        raise ConfigError(f"store.url must be auto, minio, folder or s3://bucket/prefix, not {store.url!r}.")
    if re.match(r"sqlite[^:]*:(?!////)", config.registry.url or ""):
        raise ConfigError("An SQLite registry.url needs an absolute path, as in sqlite:////data/registry.db.")
    if re.search(r"://.*(@|password=)", config.logging.mlflow or ""):
        raise ConfigError(
            "logging.mlflow is saved, so it can't hold credentials. Set it to true, and use MLFLOW_TRACKING_URI."
        )
    for key, target in config.extensions.targets.items():
        if not re.fullmatch(r"\w{1,40}", key.split(".", 2)[2], re.ASCII):
            raise ConfigError(f"{key} needs a name of at most 40 letters, digits and underscores.")
        if not isinstance(target, str) or not re.fullmatch(r"\w[\w.]*:\w[\w.]*", target):
            raise ConfigError(f"{key} must be module:callable, not {target!r}.")
    if taken := {"action_mask", "alive", "uncertainty"}.intersection(config.world.info_names):
        raise ConfigError(f"world.infos can't name {taken.pop()!r}, which the learned world's infos already have.")
    if config.world.reward and (config.offline or not re.fullmatch(r"\w[\w.]*:\w[\w.]*", config.world.reward)):
        raise ConfigError("world.reward must be module:callable, and it needs a simulator.")
    variants.check(config.world)
    if empty := [team for team, members in config.world.teams.items() if not members]:
        raise ConfigError(f"world.teams.{empty[0]} has no members.")
