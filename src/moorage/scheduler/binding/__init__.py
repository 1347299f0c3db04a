"""From a booking to a bound pod."""
