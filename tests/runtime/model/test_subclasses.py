"""A subclass of a generated model may add methods, but nothing that would be ignored."""

from dataclasses import dataclass

import pytest
from pydantic import BaseModel, Field, field_validator

from generated.harvest.models import HarvestInput
from generated.translate.models import TranslateInput

either_order = pytest.mark.parametrize("order", [1, -1], ids=["mixin last", "mixin first"])


class ModelMixin(BaseModel):
    trace_id: str = "none"


class InheritingMixin(ModelMixin):
    pass


class PlainMixin:
    trace_id: str


@dataclass
class DataclassMixin:
    trace_id: str = "none"


class ValidatingMixin(BaseModel):
    @field_validator("source", check_fields=False)
    @classmethod
    def trace_id(cls, value):
        return value


def subclass(*bases):
    return type(BaseModel)("Subclass", bases, {"__module__": __name__})


@either_order
@pytest.mark.filterwarnings("ignore:Field name .* shadows an attribute")
@pytest.mark.parametrize(
    "mixin", [ModelMixin, InheritingMixin, PlainMixin, DataclassMixin, ValidatingMixin]
)
def test_a_mixins_fields_and_validators_are_rejected_by_name(mixin, order):
    with pytest.raises(TypeError, match=r"would be ignored \(trace_id\)"):
        subclass(*[HarvestInput, mixin][::order])


def test_a_mixin_that_redefines_a_field_is_rejected():
    class Stricter(BaseModel):
        source: str = Field(min_length=10)

    with pytest.raises(TypeError, match=r"\(source\)"):
        subclass(Stricter, HarvestInput)


def test_two_generated_models_cannot_be_combined():
    with pytest.raises(TypeError, match="the schema of TranslateInput"):
        subclass(HarvestInput, TranslateInput)


@either_order
def test_a_mixin_cannot_close_an_open_model(project, order):
    class Closed(BaseModel, extra="forbid"):
        pass

    model = project.model({"type": "object", "properties": {"a": {"type": "string"}}})
    try:
        combined = subclass(*[model, Closed][::order])
    except TypeError as error:
        assert "`extra`" in str(error)
    else:
        assert combined(a="x", b=1).model_dump() == {"a": "x", "b": 1}


@either_order
def test_a_mixin_may_add_methods_and_name_the_fields_that_they_use(order):
    class Loud:
        source: str

        def shout(self):
            return self.source.upper()

    model = subclass(*[HarvestInput, Loud][::order])
    assert model.model_validate({"source": "permits"}).shout() == "PERMITS"
