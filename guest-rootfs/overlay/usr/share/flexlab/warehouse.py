"""Stands in for SPEC JBB: order processing on a managed heap, with no I/O. It never ends."""

from collections import deque

ITEMS, CUSTOMERS, OPEN_ORDERS = 20_000, 3000, 5000


class Item:
    def __init__(self, number: int) -> None:
        self.name = f"item {number:05}"
        self.price = 1 + number % 997 / 10
        self.stock = 100


class Order:
    def __init__(self, customer: str, lines: list[tuple[Item, int]]) -> None:
        self.customer = customer
        self.lines = sorted(lines, key=lambda line: line[0].name)

    def deliver(self) -> float:
        for item, quantity in self.lines:
            item.stock += (100 if item.stock < quantity else 0) - quantity
        return sum(item.price * quantity for item, quantity in self.lines)

    def receipt(self) -> str:
        return "\n".join(f"{item.name:12} {n:3} {item.price * n:9.2f}" for item, n in self.lines)


def trade() -> None:
    items = [Item(number) for number in range(ITEMS)]
    balances: dict[str, float] = {}
    receipts: dict[str, str] = {}
    orders: deque[Order] = deque()
    state = 1

    def draw(limit: int) -> int:
        nonlocal state
        state = state * 48271 % 0x7FFFFFFF
        return state % limit

    while True:
        lines = [(items[draw(ITEMS)], 1 + draw(10)) for _ in range(5 + draw(10))]
        orders.append(order := Order(f"customer {draw(CUSTOMERS)}", lines))
        receipts[order.customer] = order.receipt()
        if draw(2) or len(orders) > OPEN_ORDERS:
            oldest = orders.popleft()
            balances[oldest.customer] = balances.get(oldest.customer, 0) + oldest.deliver()


trade()
