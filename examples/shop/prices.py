from settings import FREE_SHIPPING_FROM, SHIPPING_FEE


def total(order):
    if order >= FREE_SHIPPING_FROM:
        return order
    return order - SHIPPING_FEE
