from .analysis import Analysis, TextTable, format_interval
from .band_figure import BandPlot
from .disclosure import DATA_NOTE_PATTERN, Redactor, build_redactor, redact_scenario, remove_comments
from .display import FIGURE_FORMATS, ExportableResult, encode_figure_data_uri, validate_figure_format
from .files import format_csv, stream_table, write_files, write_new_file, write_tables
from .pages import PageBlock, build_equation_blocks, render_page
from .serialization import to_json_records, to_json_values
from .style import (
    PLOT_COLORS,
    PLOT_MARKERS,
    add_legend,
    choose_column_count,
    create_panel_figure,
    format_percent_tick,
    get_level_colors,
    use_plot_style,
    wrap_label,
)
from .text import (
    TEXT_LINE_WIDTH,
    format_bullet_list,
    format_count,
    format_estimate_with_interval,
    format_labeled_lines,
    format_number,
    format_reason_counts,
    format_table,
)

__all__ = [
    "DATA_NOTE_PATTERN",
    "FIGURE_FORMATS",
    "PLOT_COLORS",
    "PLOT_MARKERS",
    "TEXT_LINE_WIDTH",
    "Analysis",
    "BandPlot",
    "ExportableResult",
    "PageBlock",
    "Redactor",
    "TextTable",
    "add_legend",
    "build_equation_blocks",
    "build_redactor",
    "choose_column_count",
    "create_panel_figure",
    "encode_figure_data_uri",
    "format_bullet_list",
    "format_count",
    "format_csv",
    "format_estimate_with_interval",
    "format_interval",
    "format_labeled_lines",
    "format_number",
    "format_percent_tick",
    "format_reason_counts",
    "format_table",
    "get_level_colors",
    "redact_scenario",
    "remove_comments",
    "render_page",
    "stream_table",
    "to_json_records",
    "to_json_values",
    "use_plot_style",
    "validate_figure_format",
    "wrap_label",
    "write_files",
    "write_new_file",
    "write_tables",
]
