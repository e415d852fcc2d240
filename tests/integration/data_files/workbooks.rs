//! Tests what each task gets of a workbook's formatted cells, and the sheets that are not read.

use rust_xlsxwriter::{Format, Workbook};
use serde_json::{Value, json};

use super::{column, warnings};
use crate::support::*;

/// Each cell's number and format code, and what Excel shows for it.
const CELLS: [(f64, &str, &str); 13] = [
    (0.154, "0%", "15%"),
    (0.285, "0%", "29%"),
    (1.005, "0.00", "1.01"),
    (1e20, "0", "100000000000000000000"),
    (10.0, "000", "010"),
    (1.5, "[h]:mm", "36:00"),
    (1_234_567.891, "#,##0.00", "1,234,567.89"),
    (-42.0, "_($* #,##0_);_($* (#,##0);_($* \"-\"_)", "$(42)"),
    (2.5, "0.0\" kg\"", "2.5 kg"),
    (7.25, "General", "7.25"),
    (8.0, ";;;", "8"),
    (45_323.0, "yyyy\"年\"m\"月\"d\"日\"", "2024年2月1日"),
    (45_323.75, "d mmm yyyy h:mm AM/PM", "1 Feb 2024 6:00 PM"),
];

/// Returns a workbook that has each of `cells` under both `text` and `target`.
pub fn workbook(cells: &[(f64, &str, &str)]) -> Vec<u8> {
    let mut book = Workbook::new();
    let sheet = book.add_worksheet().write_row(0, 0, ["text", "target"]).unwrap();
    for (row, (number, code, _)) in (1..).zip(cells) {
        sheet
            .write_row_with_format(row, 0, [*number; 2], &Format::new().set_num_format(*code))
            .unwrap();
    }
    book.save_to_buffer().unwrap()
}

#[test]
fn a_text_is_what_excel_shows_and_a_number_is_exact() {
    let sandbox = Sandbox::new();
    let shown = CELLS.map(|(.., shown)| shown);
    let report = sandbox.report("a.xlsx", workbook(&CELLS), "seq2seq", &[]);
    assert_eq!(column(&report, "/target"), json!(shown));

    let quantities = &CELLS[..11];
    let exact = Value::from_iter(quantities.iter().map(|(number, ..)| *number));
    let report = sandbox.report("a.xlsx", workbook(quantities), "text-regression", &[]);
    assert_eq!(column(&report, "/text"), json!(shown[..11]));
    assert_eq!(column(&report, "/target"), exact);
    let report = succeeded(sandbox.inspect("a.xlsx", "tabular", &[]));
    assert_eq!(column(&report, "/features/text"), exact);
}

#[test]
fn a_date_that_each_computer_shows_in_its_own_way_is_in_iso_8601() {
    let mut book = Workbook::new();
    let sheet = book.add_worksheet().write_row(0, 0, ["source", "target"]).unwrap();
    let long_date = Format::new().set_num_format("[$-F800]dddd, mmmm dd, yyyy");
    sheet.write_with_format(1, 0, 45_323, &Format::new().set_num_format_index(14)).unwrap();
    sheet.write_with_format(1, 1, 45_324, &long_date).unwrap();
    let report = Sandbox::new().report("a.xlsx", book.save_to_buffer().unwrap(), "seq2seq", &[]);
    assert_eq!(report["examples"], json!([{"source": "2024-02-01", "target": "2024-02-02"}]));
}

#[test]
fn a_format_that_cannot_be_shown_is_named() {
    for code in ["[$-804]aaaa", "[$-407]d. mmmm yyyy"] {
        let dates = workbook(&[(45_323.0, code, "")]);
        let report = Sandbox::new().report("a.xlsx", dates, "seq2seq", &[]);
        assert!(
            !["aaaa", "1. February 2024"]
                .map(Value::from)
                .contains(&report["examples"][0]["target"])
        );
        assert_mentions(
            &warnings(&report),
            &[code, report["examples"][0]["target"].as_str().unwrap()],
        );
    }
}

#[test]
fn the_unread_sheets_of_every_file_are_named() {
    let sandbox = Sandbox::new();
    let mut book = Workbook::new();
    book.add_worksheet().write_row_matrix(0, 0, tables::sums("a")).unwrap();
    sandbox.write("set/train-1.xlsx", book.save_to_buffer().unwrap());
    book.add_worksheet().set_name("Drafts").unwrap().set_hidden(true).write(0, 0, "x").unwrap();
    sandbox.write("set/train-2.xlsx", book.save_to_buffer().unwrap());
    let report = succeeded(sandbox.inspect("set", "llm-sft", &[]));
    assert_mentions(&warnings(&report), &["train-2.xlsx", "not: Drafts"]);
}

#[test]
fn cells_that_all_point_at_one_long_text_are_refused() {
    let sandbox = Sandbox::new();
    let long = "x".repeat(30_000);
    for (rows, columns, cause) in [(1, 200, "--max-row-size"), (2400, 1, "expands to more than")] {
        let mut book = Workbook::new();
        let sheet = book.add_worksheet().write(0, 0, "text").unwrap();
        sheet.write_row_matrix(1, 0, vec![vec![&*long; columns]; rows]).unwrap();
        sandbox.write("a.xlsx", book.save_to_buffer().unwrap());
        assert_mentions(&refused(sandbox.inspect("a.xlsx", "llm-pretrain", &[])), &[cause]);
    }
}
