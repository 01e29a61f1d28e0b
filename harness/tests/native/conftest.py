from stock import stock, stock_root

__all__ = ["stock", "stock_root"]
