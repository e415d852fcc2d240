//! Tests columns of prices and measurements, and the rows that sum a table up.

use serde_json::{Value, json};

use super::{column, warnings};
use crate::support::*;

/// Returns a table whose first column is `name` and holds `cells`.
fn table(name: &str, other: &str, cells: &[&str]) -> String {
    let rows =
        cells.iter().enumerate().map(|(at, cell)| format!("{cell}\t{}\n", ["a", "b"][at % 2]));
    format!("{name}\t{other}\n{}", String::from_iter(rows))
}

#[test]
fn amounts_of_money_are_numbers() {
    let sandbox = Sandbox::new();
    let cases: [(&[&str], Value); 10] = [
        (&["£12,500", "£980", "7"], json!([12500.0, 980.0, 7.0])),
        (&["$3.459", "$2.999"], json!([3.459, 2.999])),
        (
            &["-$5.50", "$-6", " $ (1,200.00)", "($8)", " $ -  "],
            json!([-5.5, -6.0, -1200.0, -8.0, 0.0]),
        ),
        (&["95.478 €", "950 €"], json!([95478.0, 950.0])),
        (&["1,459 €", "0,999\u{a0}€"], json!([1.459, 0.999])),
        (&["R$ 1.234,50", "R$ 7"], json!([1234.5, 7.0])),
        (&["￥１，２００", "¥35"], json!([1200.0, 35.0])),
        (&["1,200元", "35 元"], json!([1200.0, 35.0])),
        (&["₹1,23,456", "₹900"], json!([123456.0, 900.0])),
        (&["USD 40", "1,250.5 USD"], json!([40.0, 1250.5])),
    ];
    for (cells, expected) in cases {
        for (task, pointer) in [("tabular", "/targets/target"), ("text-regression", "/target")] {
            let report = sandbox.report("a.tsv", table("target", "text", cells), task, &[]);
            assert_eq!(column(&report, pointer), expected, "{cells:?}");
            assert_mentions(&warnings(&report), &["“target” is read as numbers in"]);
        }
    }
    let mixed = [&["$5"; 10][..], &["€6"]].concat();
    let report = sandbox.report("a.tsv", table("target", "text", &mixed), "tabular", &[]);
    assert_mentions(&report["skipped"].to_string(), &["€6", "is in $"]);
}

#[test]
fn a_measurement_is_a_number_or_else_a_warning() {
    let sandbox = Sandbox::new();
    let cases: [(&[&str], Value, &str); 7] = [
        (&["49.8 mm", "51mm"], json!(49.8), "“49.8 mm” is 49.8"),
        (&["-3,5 °C", "4 °C"], json!(-3.5), "numbers in °C"),
        (
            &["49.8 mm", "51.2", "50.1"],
            json!("49.8 mm"),
            "as categories because of values such as “49.8 mm”",
        ),
        (&["49.8 mm", "5.1 cm"], json!("49.8 mm"), "as categories"),
        (&["1.2k", "800"], json!("1.2k"), "as categories"),
        (&["$4", "€5"], json!("$4"), "as categories"),
        (&["4G", "5G", "4G", "5G"], json!("4G"), ""),
    ];
    for (cells, first, said) in cases {
        let report = sandbox.report("a.tsv", table("size", "label", cells), "tabular", &[]);
        assert_eq!(report["examples"][0]["features"]["size"], first);
        assert_mentions(&warnings(&report), &[said]);
        assert_eq!(warnings(&report).is_empty(), said.is_empty(), "{cells:?}");
    }
}

#[test]
fn a_model_reads_new_rows_in_the_unit_that_it_was_trained_in() {
    let sandbox = Sandbox::new();
    let rows = String::from_iter((0..40).map(|at| format!("{at}.5 kg,£{}\n", 10 * at)));
    let path = sandbox.write("parcels.csv", format!("weight,fee\n{rows}"));
    let job = json!({"data_path": path, "valid_path": null, "target_column": "fee"});
    sandbox.train("run", sandbox.table_job(job));
    sandbox.write("new.csv", "id,weight\na,30.5 kg\nb,30.5\nc,30.5 lb\n");
    let [with_unit, without] = &sandbox.predictions("run", "new.csv", &[])[..] else {
        panic!("only the row in pounds is skipped")
    };
    assert_eq!(with_unit["value"], without["value"]);
    assert!((with_unit["value"].as_f64().unwrap() - 300.0).abs() < 30.0, "{with_unit}");

    // A prediction names what a reader leaves out, but no column that the model has no use for.
    sandbox.write("new.jsonl", r#"{"weight": 1, "weight": 2, "colour": "red"}"#);
    let output = sandbox.nibble(&["predict", "run", "--data-path", "new.jsonl"]).output().unwrap();
    let said = text(&output.stderr);
    assert!(said.contains("“weight”") && !said.contains("colour"), "{said}");
}

#[test]
fn the_rows_that_sum_a_table_up_are_skipped_or_named() {
    let sandbox = Sandbox::new();
    let cases: [(&str, &[u64], &str); 7] = [
        ("Grand Total:,\"1,030\",9.5", &[4], ""),
        ("合　计,30,9.5元", &[4], ""),
        ("TOTAL,,9.5\nAverage,15,4.75\nSource: our tills", &[4, 5, 6], ""),
        ("小计,30,9.5\nEly,5,1.5", &[], "Line 4: “小计”"),
        ("Average,30,9.5\nEly,5,1.5\nAverage,5,1.5", &[], ""),
        ("Totnes,30,9.5", &[], ""),
        ("Total Fitness,30,9.5", &[], ""),
    ];
    for (end, skipped, said) in cases {
        let content = format!("shop,visits,target\nAyr,10,2.5\nRye,20,7\n{end}\n");
        let report = sandbox.report("a.csv", content, "tabular", &[]);
        let lines = report["skipped"].as_array().unwrap().iter().map(|row| row["line"].clone());
        assert_eq!(Value::from_iter(lines), json!(skipped), "{end}");
        assert_mentions(&warnings(&report), &[said]);
        assert_eq!(warnings(&report).is_empty(), said.is_empty(), "{end}");
    }
    let chat = sandbox.report("a.csv", "prompt,response\nTotal,All of them.\n", "llm-sft", &[]);
    assert_eq!(chat["rows"], 1);
}
