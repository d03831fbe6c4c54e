"""Text in, shorter text out. Nothing here touches storage."""
