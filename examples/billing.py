"""Charges for an order and refunds it. Both jobs, and the charge's result, use one `Money`."""

from decimal import Decimal

from jobshape import Context

from generated.charge.models import ChargeInput
from generated.refund.models import RefundInput
from generated.shared import Money

TAX_RATE = Decimal("0.20")
CENT = Decimal("0.01")


def charge_order(job: ChargeInput, ctx: Context[None]) -> Money:
    with_tax = job.price.amount * (1 + TAX_RATE)
    return Money(amount=with_tax.quantize(CENT), currency=job.price.currency)


def refund_order(job: RefundInput, ctx: Context[None]) -> None:
    ctx.set_result(f"Refunded {job.paid.amount} {job.paid.currency}")
