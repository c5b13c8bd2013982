"""SQLite expressions that parse a text column of times, since SQLite has no type for them.

SQLite's date functions round to milliseconds, so the fraction of a second is parsed separately.
"""

DIGITS = "0123456789"


def write_timestamp_parser(column: str, *, has_time_zone: bool) -> str:
    """Return an expression for the ISO 8601 text in `column` as 'YYYY-MM-DD HH:MM:SS.fff' in UTC.

    The fraction has no trailing zeros, so the results sort as the instants do. Text that is not a
    timestamp gives NULL.
    """
    # BigQuery ends a time with ' UTC', which datetime() does not accept.
    suffix = f"replace(ltrim(substr({column}, 20), '.{DIGITS}'), 'UTC', 'Z')"
    seconds = f"datetime(substr({column}, 1, 19) || {suffix})"
    if has_time_zone:
        seconds = f"coalesce({seconds}, {write_utc_conversion(column)})"
    fraction = f"substr(printf('%.9f', '0' || substr({column}, 20)), -10)"
    return f"{seconds} || rtrim({fraction}, '.0')"


def write_utc_conversion(column: str) -> str:
    """Return an expression for the UTC time, in whole seconds, of text with any numeric offset.

    datetime() accepts only +HH:MM up to 14 hours. Polars and Arrow write +HHMM, DuckDB writes +HH,
    and the local mean times before standard zones have +HH:MM:SS.
    """
    local_time = f"substr({column}, 1, iif(substr({column}, 17, 1) = ':', 19, 16))"
    offset = f"ltrim(substr({column}, 17), ':. {DIGITS}')"
    # The arithmetic converts this text to the signed integer HHMMSS.
    hhmmss = f"substr(replace({offset}, ':', '') || '0000', 1, 7)"
    negated_seconds = f"{hhmmss} / 10000 * 2400 + {hhmmss} / 100 * 40 - {hhmmss}"
    utc_time = f"datetime({local_time}, ({negated_seconds}) || ' seconds')"
    return f"CASE WHEN {offset} GLOB '[+-]*[0-9]' THEN {utc_time} END"


def write_duration_parser(column: str) -> str:
    """Return an expression for the nanoseconds in a time of day or in the text of an interval.

    The text is DuckDB's, such as '-26:00:00.5' or '1 year 2 months 3 days 04:05:06', or that of
    pandas, such as '-1 days +23:00:00'. As in DuckDB, a month has 30 days and a year has 12 months.
    """
    remaining_text, day_terms = column, []
    unit_indices: list[str] = []
    for unit, day_count in ("year", 360), ("mon", 30), ("day", 1):
        # Multiplication converts text to the number at its start.
        day_terms.append(f"{remaining_text} * {day_count} * ({column} LIKE '%{unit}%')")
        unit_indices.append(f"instr({column}, '{unit}')")
        remaining_text = (
            f"ltrim(substr({column}, max(1, {', '.join(unit_indices)})), 'yearmonthds ')"
        )
    colon_index = f"instr({column}, ':')"
    time_fields = (
        f"abs({remaining_text}) * 60 + substr({column}, {colon_index} + 1, 2)",
        f"round(substr({column}, {colon_index} + 4) * 1e9)",
    )
    minutes, nanoseconds = (f"CAST({time_field} AS INTEGER)" for time_field in time_fields)
    sign = f"iif({remaining_text} LIKE '-%', -1, {colon_index} > 0)"
    return (
        f"({' + '.join(day_terms)}) * 86400000000000 + "
        f"({minutes} * 60000000000 + {nanoseconds}) * {sign}"
    )
