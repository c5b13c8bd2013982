"""The SQL dialects: identifiers, literals and comparisons that each database evaluates exactly."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from decimal import Decimal
from fractions import Fraction
from typing import Any, ClassVar, NoReturn

import numpy as np

from fasttree._export.sql.sqlite_datetime import write_duration_parser, write_timestamp_parser
from fasttree._input.feature_types import TemporalType

NANOSECONDS_PER_SECOND = 10**9
SECONDS_PER_DAY = 86_400
NAT_INT64 = -(2**63)
MAX_NODES_WITH_UNWRAPPED_CONSTANTS = 1000


@dataclass(frozen=True)
class SqliteDurationType(TemporalType):
    """A duration feature that SQLite stores in `integer_unit`, regardless of the fitted unit."""

    integer_unit: str = "ns"


def convert_to_nanoseconds(ticks: int, temporal_type: TemporalType) -> int:
    """Convert ticks to nanoseconds, rounded up, as a Python integer that cannot overflow."""
    tick = np.ones((), f"m8[{np.datetime_data(temporal_type.dtype)[0]}]")
    nanosecond = np.timedelta64(1, "ns")
    if tick < nanosecond:
        return -(-ticks // int(nanosecond // tick))
    return ticks * int(tick // nanosecond)


def ceil_to_microseconds(nanoseconds: int) -> int:
    return -(-nanoseconds // 1000)


def rounds_up_as_float(threshold: float) -> bool:
    """Return whether a database rounds this integer up to compare it with a float column."""
    return float(threshold) > threshold


def is_duration(temporal_type: TemporalType) -> bool:
    return np.dtype(temporal_type.dtype).kind == "m"


def format_timestamp_parts(nanoseconds: int) -> tuple[int, str, str]:
    """Split nanoseconds since 1970 into the year, "-MM-DD HH:MM:SS" and the fraction."""
    seconds, fraction = divmod(nanoseconds, NANOSECONDS_PER_SECOND)
    text = str(np.datetime64(seconds, "s")).replace("T", " ")
    return int(text[:-15]), text[-15:], format_fractional_seconds(fraction)


def format_fractional_seconds(subsecond_nanoseconds: int) -> str:
    return f".{subsecond_nanoseconds:09}".rstrip(".0")


class SqlDialect:
    """The base class of the dialects, with the syntax that PostgreSQL and DuckDB share.

    A comparison is true if a non-missing value satisfies it, and otherwise is false or NULL.
    """

    name: ClassVar[str]
    max_stack_depth: ClassVar[float] = math.inf  # in entries of SQLite's parser stack
    max_expression_height: ClassVar[int] = 800  # SQLite allows 1,000, with the statement around it
    max_column_count: ClassVar[float] = math.inf
    max_jit_when_count: ClassVar[float] = math.inf  # more WHEN clauses bypass the JIT
    identifier_quote: ClassVar[str] = '"'
    true_literal: ClassVar[str] = "TRUE"
    false_literal: ClassVar[str] = "FALSE"
    maximum_function: ClassVar[str] = "greatest"
    minimum_function: ClassVar[str] = "least"
    # A suffix that keeps the planner from inlining a subquery's expressions at each use.
    optimization_barrier: ClassVar[str] = ""

    def __init__(self, node_count: int) -> None:
        self.node_count = node_count

    def raise_unsupported(self, description: str) -> NoReturn:
        raise ValueError(f"{self.name} does not support {description}.")

    def quote_identifier(self, name: str) -> str:
        if not name or "\0" in name:
            self.raise_unsupported(f"a column named {name!r}")
        return (
            self.identifier_quote
            + name.replace(self.identifier_quote, 2 * self.identifier_quote)
            + self.identifier_quote
        )

    def normalize_identifier(self, name: str) -> bytes:
        """Return a key that is equal for the names that the database treats as identical."""
        return name.encode().lower()

    def write_literal(self, value: Any, temporal_type: TemporalType | None = None) -> str:
        if temporal_type is not None:
            return self.write_time(value, temporal_type)
        if isinstance(value, bool):
            return self.true_literal if value else self.false_literal
        if isinstance(value, int):
            return self.write_integer(value)
        if isinstance(value, float):
            return self.write_double(value)
        return self.write_blob(value) if isinstance(value, bytes) else self.write_string(value)

    def write_literals(self, values: Sequence[Any], temporal_type: TemporalType | None) -> str:
        return ", ".join(self.write_literal(value, temporal_type) for value in values)

    def write_label(self, value: Any, temporal_type: TemporalType | None) -> str:
        is_date = temporal_type is not None and temporal_type.dtype == "datetime64[D]"
        return (
            f"date({self.write_literal(value, temporal_type)})"
            if is_date
            else self.write_literal(value, temporal_type)
        )

    def write_integer(self, value: int) -> str:
        return str(value)

    def write_double(self, value: float) -> str:
        raise NotImplementedError

    def write_blob(self, value: bytes) -> str:
        raise NotImplementedError

    def write_string(self, value: str) -> str:
        return "'" + value.replace("'", "''") + "'"

    def write_time(self, ticks: int, temporal_type: TemporalType) -> str:
        return self.write_nanosecond_time(
            convert_to_nanoseconds(ticks, temporal_type), temporal_type
        )

    def write_nanosecond_time(self, nanoseconds: int, temporal_type: TemporalType) -> str:
        if is_duration(temporal_type):
            seconds, subsecond_nanoseconds = divmod(abs(nanoseconds), NANOSECONDS_PER_SECOND)
            sign = "-" if nanoseconds < 0 else ""
            fraction = format_fractional_seconds(subsecond_nanoseconds)
            return f"INTERVAL '{sign}{seconds}{fraction} seconds'"
        year, month_to_second, fraction = format_timestamp_parts(nanoseconds)
        if year < 1:
            year, month_to_second = 1 - year, month_to_second.replace(" ", " (BC) ")
        type_name, offset = (
            ("TIMESTAMPTZ", "+00") if temporal_type.has_time_zone else ("TIMESTAMP", "")
        )
        if nanoseconds % 1000:
            type_name += "_NS"
        return f"{type_name} '{year:04}{month_to_second}{fraction}{offset}'"

    def write_not_missing(self, column: str, temporal_type: TemporalType | None) -> str:
        if temporal_type is None:
            return f"{column} <> {self.write_double(math.nan)}"
        return f"{column} IS NOT NULL"

    def write_less_equal(self, column: str, threshold: float) -> str:
        if rounds_up_as_float(threshold):
            return f"{column} < {self.write_literal(threshold + 1)}"
        return f"{column} <= {self.write_literal(threshold)}"

    def write_greater_than(self, column: str, threshold: float) -> str:
        """Write a comparison that excludes NaN, which these databases order above all numbers."""
        is_above = f"{column} > {self.write_literal(threshold)}"
        if rounds_up_as_float(threshold):
            is_above = f"{column} >= {self.write_literal(threshold + 1)}"
        return f"{is_above} AND {self.write_not_missing(column, None)}"

    def write_time_less_than(self, column: str, ticks: int, temporal_type: TemporalType) -> str:
        bound = 1000 * ceil_to_microseconds(convert_to_nanoseconds(ticks, temporal_type))
        return f"{column} < {self.write_nanosecond_time(bound, temporal_type)}"

    def write_in_list(
        self, column: str, values: Sequence[Any], temporal_type: TemporalType | None
    ) -> str:
        # Comparing an enum column with a category that its type lacks is an error.
        column = f"CAST({column} AS TEXT)" if isinstance(values[0], str) else column
        return f"{column} IN ({self.write_literals(values, temporal_type)})"


class PostgresDialect(SqlDialect):
    name = "PostgreSQL"
    max_column_count = 1664
    max_jit_when_count = 128  # at this size, compiling costs as much as the subquery
    optimization_barrier = " OFFSET 0"

    def normalize_identifier(self, name: str) -> bytes:
        return name.encode()[:63].decode(errors="ignore").encode()

    def write_double(self, value: float) -> str:
        return f"{value!r}::float8" if math.isfinite(value) else f"'{value}'::float8"

    def write_blob(self, value: bytes) -> str:
        return f"decode('{value.hex()}', 'hex')"

    def write_string(self, value: str) -> str:
        if "\0" in value:
            self.raise_unsupported(f"the text {value!r}")
        # In an escape string, a backslash does not depend on standard_conforming_strings.
        prefix = "E" if "\\" in value else ""
        return prefix + super().write_string(value.replace("\\", "\\\\"))

    def write_nanosecond_time(self, nanoseconds: int, temporal_type: TemporalType) -> str:
        if nanoseconds % 1000:
            self.raise_unsupported("a category or class that is a time with nanoseconds")
        if is_duration(temporal_type) and abs(nanoseconds) >= 2**31 * NANOSECONDS_PER_SECOND:
            # Before version 15, each field of an interval literal is a 32-bit integer.
            days, remainder = divmod(abs(nanoseconds), SECONDS_PER_DAY * NANOSECONDS_PER_SECOND)
            seconds, fraction = divmod(remainder, NANOSECONDS_PER_SECOND)
            sign = "-" if nanoseconds < 0 else ""
            seconds_text = f"{sign}{seconds}{format_fractional_seconds(fraction)}"
            return f"INTERVAL '{sign}{days} days {seconds_text} seconds'"
        return super().write_nanosecond_time(nanoseconds, temporal_type)


class DuckDBDialect(SqlDialect):
    name = "DuckDB"
    max_expression_height = 128  # planning time is proportional to each subexpression's depth

    def write_double(self, value: float) -> str:
        """Write a literal with an exponent, without which DuckDB parses a DECIMAL."""
        if not math.isfinite(value):
            return f"'{value}'::DOUBLE"
        return repr(value) if "e" in repr(value) else f"{value!r}e0"

    def write_blob(self, value: bytes) -> str:
        return f"unhex('{value.hex()}')"

    def write_string(self, value: str) -> str:
        return escape_nul_characters(super().write_string(value), "chr")

    def write_nanosecond_time(self, nanoseconds: int, temporal_type: TemporalType) -> str:
        if nanoseconds % 1000 and is_duration(temporal_type):
            self.raise_unsupported("a category or class that is a duration with nanoseconds")
        return super().write_nanosecond_time(nanoseconds, temporal_type)

    def write_time_less_than(self, column: str, ticks: int, temporal_type: TemporalType) -> str:
        bound = convert_to_nanoseconds(ticks, temporal_type)
        if is_duration(temporal_type):  # in a column of either TIME or INTERVAL
            return f"epoch_us({column}) < {ceil_to_microseconds(bound)}"
        if not bound % 1000:
            return super().write_time_less_than(column, ticks, temporal_type)
        # Distant dates overflow in nanoseconds, so only those within a microsecond of the bound
        # are converted.
        start = bound - bound % 1000
        lower_literal, upper_literal = (
            self.write_nanosecond_time(nanoseconds, temporal_type)
            for nanoseconds in (start, start + 1000)
        )
        return (
            f"CASE WHEN {column} < {lower_literal} THEN TRUE "
            f"WHEN {column} >= {upper_literal} THEN FALSE "
            f"ELSE epoch_ns({column}) < {bound} END"
        )

    def write_in_list(
        self, column: str, values: Sequence[Any], temporal_type: TemporalType | None
    ) -> str:
        if temporal_type is not None and is_duration(temporal_type):
            column = f"to_microseconds(epoch_us({column}))"
        return super().write_in_list(column, values, temporal_type)


class SQLiteDialect(SqlDialect):
    name = "SQLite"
    max_stack_depth = 70  # of 100 before version 3.46; the rest is for the statement around it
    max_column_count = 2000
    identifier_quote = "`"  # SQLite reads an unknown name in double quotes as a string
    true_literal = "1"  # TRUE may be the name of a column
    false_literal = "0"
    maximum_function = "max"
    minimum_function = "min"
    optimization_barrier = " LIMIT -1 OFFSET 0"

    def wrap_constant(self, text: str) -> str:
        """Wrap a constant of a large model in a function call.

        SQLite compares each unwrapped constant with all earlier ones, which takes quadratic time.
        """
        return (
            f"ifnull({text}, 0)"
            if self.node_count > MAX_NODES_WITH_UNWRAPPED_CONSTANTS and len(text) > 3
            else text
        )

    def write_integer(self, value: int) -> str:
        if not -(2**63) <= value < 2**63:
            self.raise_unsupported(f"the integer {value}")
        return self.wrap_constant(str(value))

    def write_double(self, value: float) -> str:
        return self.wrap_constant(write_exact_double(value))

    def write_blob(self, value: bytes) -> str:
        return f"x'{value.hex()}'"

    def write_string(self, value: str) -> str:
        return escape_nul_characters(super().write_string(value), "char")

    def write_time(self, ticks: int, temporal_type: TemporalType) -> str:
        if is_duration(temporal_type):
            return self.write_integer(ticks)
        year, month_to_second, fraction = format_timestamp_parts(
            convert_to_nanoseconds(ticks, temporal_type)
        )
        if not 0 <= year <= 9999:
            self.raise_unsupported(f"a time in the year {year}")
        return self.wrap_constant(f"'{year:04}{month_to_second}{fraction}'")

    def write_duration_comparison(
        self, column: str, text_predicate: str, integer_predicate: str
    ) -> str:
        """Apply `text_predicate` to the nanoseconds in text, or `integer_predicate` to a number."""
        return (
            f"CASE WHEN {column} GLOB '*[0-9][: ]*' "
            f"THEN {write_duration_parser(column)} {text_predicate} "
            f"WHEN {column} GLOB '*[0-9]' THEN nullif({column} + 0, {NAT_INT64}) "
            f"{integer_predicate} END"
        )

    def write_duration_ticks(self, ticks: int) -> str:
        """Return a literal for `ticks`, as a float beyond 64 bits, like SQLite's own arithmetic."""
        return self.write_integer(ticks) if abs(ticks) < 2**63 else self.write_double(float(ticks))

    def write_not_missing(self, column: str, temporal_type: TemporalType | None) -> str:
        """Write a test for a non-missing value. SQLite stores NaN as NULL."""
        if temporal_type is None:
            return f"{column} IS NOT NULL"
        if is_duration(temporal_type):
            return f"({column} GLOB '*[0-9]*' AND {column} <> {NAT_INT64})"
        timestamp = write_timestamp_parser(column, has_time_zone=temporal_type.has_time_zone)
        return f"{timestamp} IS NOT NULL"

    def write_numeric_column(self, column: str, threshold: float) -> str:
        """Cast the column if `predict` would compare its large integers as floats."""
        is_rounded = isinstance(threshold, float) and abs(threshold) >= 2**53
        return f"CAST({column} AS REAL)" if is_rounded else column

    def write_less_equal(self, column: str, threshold: float) -> str:
        return f"{self.write_numeric_column(column, threshold)} <= {self.write_literal(threshold)}"

    def write_greater_than(self, column: str, threshold: float) -> str:
        return f"{self.write_numeric_column(column, threshold)} > {self.write_literal(threshold)}"

    def write_time_less_than(self, column: str, ticks: int, temporal_type: TemporalType) -> str:
        if not is_duration(temporal_type):
            timestamp = write_timestamp_parser(column, has_time_zone=temporal_type.has_time_zone)
            return f"{timestamp} < {self.write_time(ticks, temporal_type)}"
        bounds = (
            convert_to_nanoseconds(ticks, temporal_type),
            math.ceil(convert_to_stored_unit(ticks, temporal_type)),
        )
        return self.write_duration_comparison(
            column, *(f"< {self.write_duration_ticks(bound)}" for bound in bounds)
        )

    def write_in_list(
        self, column: str, values: Sequence[Any], temporal_type: TemporalType | None
    ) -> str:
        if temporal_type is not None and is_duration(temporal_type):
            stored_values = (convert_to_stored_unit(ticks, temporal_type) for ticks in values)
            value_lists = (
                [convert_to_nanoseconds(ticks, temporal_type) for ticks in values],
                [
                    int(stored_value)
                    for stored_value in stored_values
                    if stored_value.denominator == 1
                ],
            )
            predicates = (
                f"IN ({', '.join(map(self.write_duration_ticks, items))})" for items in value_lists
            )
            return self.write_duration_comparison(column, *predicates)
        if temporal_type is not None:
            column = write_timestamp_parser(column, has_time_zone=temporal_type.has_time_zone)
        return f"{column} IN ({self.write_literals(values, temporal_type)})"


def convert_to_stored_unit(ticks: int, temporal_type: TemporalType) -> Fraction:
    """Return a duration of `ticks` in the unit of the integers in a SQLite column."""
    if not isinstance(temporal_type, SqliteDurationType):
        return Fraction(ticks)
    stored_type = TemporalType(f"timedelta64[{temporal_type.integer_unit}]", has_time_zone=False)
    return Fraction(
        convert_to_nanoseconds(ticks, temporal_type), convert_to_nanoseconds(1, stored_type)
    )


def escape_nul_characters(quoted: str, function: str) -> str:
    """Replace each NUL, which would end the statement, with a call of `function`."""
    return (
        "(" + quoted.replace("\0", f"' || {function}(0) || '") + ")" if "\0" in quoted else quoted
    )


def write_exact_double(value: float) -> str:
    """Write an expression that SQLite evaluates to exactly `value`.

    SQLite parses some decimal literals with an error of one ULP, but it parses integers exactly,
    and its division is correctly rounded.
    """
    if math.isinf(value):
        return "9e999" if value > 0 else "-9e999"
    if abs(value) < 1e10 and (16 * value).is_integer():
        return repr(value)
    decimal_numerator, decimal_denominator = Decimal(repr(value)).as_integer_ratio()
    if (
        abs(decimal_numerator) < 2**53 and decimal_denominator < 2**53
    ):  # one division, rounded as the decimal would be
        return f"({decimal_numerator}.0 / {decimal_denominator})"
    fraction, exponent = math.frexp(value)
    numerator, exponent = int(fraction * 2**53), exponent - 53
    full_factor_count, remaining_exponent = divmod(abs(exponent), 62)
    factors = [f"{numerator}.0", *[str(2**62)] * full_factor_count, str(2**remaining_exponent)]
    return "(" + (" / " if exponent < 0 else " * ").join(factors) + ")"


DIALECTS: dict[str, type[SqlDialect]] = {
    "sqlite": SQLiteDialect,
    "duckdb": DuckDBDialect,
    "postgres": PostgresDialect,
}
