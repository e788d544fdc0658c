"""`support` as a Telegram bot. It is off unless `TELEGRAM_BOT_TOKEN` is set."""
