"""The text formats behind `ralm.common.rows`."""
