import unittest

from prices import total


class Total(unittest.TestCase):
    def test_a_small_order_pays_for_shipping(self):
        self.assertEqual(total(20), 26)

    def test_a_large_order_ships_free(self):
        self.assertEqual(total(80), 80)
