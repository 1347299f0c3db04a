"""The scheduler's series, and HAMi's."""
