"""The options of training: the choice of a recipe, and the options of every recipe."""

from typing import Self

from pydantic import Field, JsonValue, field_validator, model_validator

from coinfer.core.kinds import ANOMALY, KindName
from coinfer.core.spec import MAX_INPUT_SIZE
from coinfer.errors import InvalidInput, unknown_name
from coinfer.learning.recipes import RECIPES
from coinfer.learning.recipes.settings import (
    AttackSettings,
    BackboneSettings,
    EarlyExitSettings,
    EnsembleSettings,
    PatchesSettings,
    PrivacySettings,
    RidgeSettings,
    TurnsSettings,
)
from coinfer.models.encoder_folder import digest_of

KEEP_FREED_MEMORY = {"MALLOC_MMAP_THRESHOLD_": str(2**28), "MALLOC_TRIM_THRESHOLD_": str(2**28)}
"""For the environment of a process that trains. glibc would hand each step's buffers back to the
kernel, and mapping them again takes up to a third of the step."""

_PRIVACY_OPTIONS = PrivacySettings.model_fields.keys() - {"recipe"}


class Training(
    RidgeSettings,
    PatchesSettings,
    BackboneSettings,
    EarlyExitSettings,
    EnsembleSettings,
    AttackSettings,
    TurnsSettings,
):
    recipe: str = Field("turns", description=f"How a client trains: {', '.join(RECIPES)}.")

    @field_validator("recipe")
    @classmethod
    def _known_recipe(cls, name: str) -> str:
        if name not in RECIPES:
            raise unknown_name("recipe", name, RECIPES)
        return name

    @model_validator(mode="after")
    def _size_suits_the_recipe(self) -> Self:
        if self.size > MAX_INPUT_SIZE:
            raise InvalidInput(
                f"--recipe {self.recipe} takes an --input-size of at most {MAX_INPUT_SIZE}"
            )
        return self

    def reads(self, option: str) -> bool:
        return option in RECIPES[self.recipe].settings.model_fields

    @property
    def needs_offered_encoder(self) -> bool:
        """Whether the recipe needs the task's encoder, as its answers are parts of one model."""
        return RECIPES[self.recipe].settings in (RidgeSettings, PatchesSettings)

    @property
    def kinds(self) -> tuple[KindName, ...]:
        return RECIPES[self.recipe].kinds

    @property
    def network_name(self) -> str:
        return self.network or RECIPES[self.recipe].network

    @property
    def size(self) -> int:
        given = None if ANOMALY in self.kinds else self.input_size
        return given or RECIPES[self.recipe].input_size

    def effective(self) -> dict[str, JsonValue]:
        """The options that name this recipe's models, with its defaults filled in."""
        recipe = RECIPES[self.recipe]
        options = self.model_dump(mode="json")
        options |= {"network": self.network_name or None, "input_size": self.size}
        if self.encoder and self.reads("encoder"):
            options["encoder"] = digest_of(self.encoder)
        named_by = set(recipe.settings.model_fields)
        if not self.private:
            named_by -= _PRIVACY_OPTIONS
        return {name: value for name, value in options.items() if name in named_by}

    def given(self) -> dict[str, str]:
        """The flag of each option that is not at its default, by the option's name."""
        return {
            name: ("--no-" if value is False else "--") + name.replace("_", "-")
            for name, value in self
            if value != Training.model_fields[name].default
        }

    def advice(self, data: str) -> str:
        """One line for a user who tries the default recipe on images of their own."""
        if self.recipe != "turns" or data in ("digits", "cifar10"):
            return ""
        return "on real images, --recipe ridge is usually far more accurate than turns"

    def warnings(self) -> list[str]:
        """One line for each option that the chosen recipe ignores."""
        lines = []
        for name, flag in self.given().items():
            # Every recipe gives what `--epsilon inf` asks for.
            if name == "epsilon":
                continue
            if not self.reads(name):
                lines.append(f"--recipe {self.recipe} ignores {flag}, which is for {readers(name)}")
            elif name in _PRIVACY_OPTIONS and not self.private:
                lines.append(f"{flag} does nothing without a number as --epsilon")
        return lines


def readers(option: str) -> str:
    """The recipes that read an option."""
    return ", ".join(name for name, each in RECIPES.items() if option in each.settings.model_fields)
