//! Tests Arrow files, the folders that `save_to_disk` writes, and Parquet's nested values.

use std::sync::Arc;

use arrow_array::types::Int32Type;
use arrow_array::{
    ArrayRef, BinaryArray, BooleanArray, Date32Array, DictionaryArray, DurationSecondArray,
    Float32Array, Int64Array, ListArray, StringArray, StructArray,
};
use parquet::data_type::{BoolType, ByteArray, ByteArrayType};
use serde_json::{Value, json};

use super::{column, warnings};
use crate::support::tables::{arrow, nested_parquet, strings};
use crate::support::*;

fn labelled(name: &str, values: ArrayRef, labels: &[i64]) -> Vec<u8> {
    let features = json!({"label": {"_type": "ClassLabel", "names": ["cold", "warm"]}});
    arrow(
        vec![(name, values), ("label", Arc::new(Int64Array::from(labels.to_vec())))],
        features,
        true,
    )
}

/// Writes one split as `save_to_disk` does, with the cache file that a later `map` leaves.
fn save(sandbox: &Sandbox, folder: &str, shards: &[Vec<u8>]) {
    for (at, shard) in shards.iter().enumerate() {
        sandbox.write(&format!("{folder}/data-{at:05}-of-{:05}.arrow", shards.len()), shard);
    }
    sandbox.write(&format!("{folder}/cache-0123456789abcdef.arrow"), &shards[0]);
    sandbox.write(&format!("{folder}/state.json"), "{}");
    sandbox.write(&format!("{folder}/dataset_info.json"), "{}");
}

#[test]
fn a_saved_dataset_is_read_with_its_shards_splits_and_class_names() {
    let sandbox = Sandbox::new();
    let shard = |texts: [&str; 2]| labelled("text", strings(texts), &[1, 0]);
    save(&sandbox, "dict/train", &[shard(["sun", "雪"]), shard(["fire", "ice"])]);
    save(&sandbox, "dict/validation", &[labelled("text", strings(["tea", "fog"]), &[1, -1])]);
    sandbox.write("dict/dataset_dict.json", r#"{"splits": ["train", "validation"]}"#);
    for (path, valid_rows) in [("dict", json!(1)), ("dict/train", json!(null))] {
        let report = succeeded(sandbox.inspect(path, "text-classification", &[]));
        assert_eq!(column(&report, "/text"), json!(["sun", "雪", "fire", "ice"]));
        assert_eq!(column(&report, "/label"), json!(["warm", "cold", "warm", "cold"]));
        assert_eq!((&report["validation"]["rows"], &*warnings(&report)), (&valid_rows, ""));
    }

    let bytes: ArrayRef = Arc::new(BinaryArray::from_iter_values([png(0, 0), png(1, 0)]));
    let paths: ArrayRef = Arc::new(StringArray::new_null(2));
    let images = StructArray::try_from(vec![("bytes", bytes), ("path", paths)]).unwrap();
    save(&sandbox, "images", &[labelled("image", Arc::new(images), &[0, 1])]);
    let report = succeeded(sandbox.inspect("images", "image-classification", &[]));
    assert_eq!(report["classes"], json!({"cold": 1, "warm": 1}));
}

#[test]
fn arrows_types_read_as_their_values() {
    let columns: Vec<(&str, ArrayRef)> = vec![
        ("share", Arc::new(Float32Array::from(vec![Some(0.1), None]))),
        ("day", Arc::new(Date32Array::from(vec![19_754, 0]))),
        ("town", Arc::new(DictionaryArray::<Int32Type>::from_iter(["Ayr", "Ely"]))),
        ("wait", Arc::new(DurationSecondArray::from(vec![1, 2]))),
        ("target", Arc::new(BooleanArray::from(vec![true, false]))),
    ];
    let report =
        Sandbox::new().report("a.feather", arrow(columns, json!({}), false), "tabular", &[]);
    assert_eq!(
        column(&report, "/features"),
        json!([
            {"share": 0.1, "day": "2024-02-01", "town": "Ayr", "wait": null},
            {"share": null, "day": "1970-01-01", "town": "Ely", "wait": null},
        ])
    );
    assert_mentions(&warnings(&report), &["Duration", "read as empty"]);
}

/// Returns a Parquet file with calls of two tools, whose arguments share one struct.
pub fn padded_calls() -> Vec<u8> {
    let schema = "message chat { required binary prompt (UTF8); required group response {
        required binary role (UTF8);
        required group function_call { required binary name (UTF8); required group arguments {
            optional binary city (UTF8); optional binary song (UTF8);
    } } } }";
    let leaves: [(&[&str], Option<&[i16]>); 5] = [
        (&["Rain?", "Music!"], None),
        (&["assistant"; 2], None),
        (&["weather", "play"], None),
        (&["Oslo"], Some(&[1, 0])),
        (&["Help"], Some(&[0, 1])),
    ];
    nested_parquet(schema, |at, column| {
        let (texts, levels) = leaves[at];
        let texts = Vec::from_iter(texts.iter().map(|&text| ByteArray::from(text)));
        column.typed::<ByteArrayType>().write_batch(&texts, levels, None).unwrap();
    })
}

#[test]
fn a_tool_call_keeps_only_its_own_arguments() {
    let sandbox = Sandbox::new();
    let group = |fields| Arc::new(StructArray::try_from(fields).unwrap()) as ArrayRef;
    let optional = |texts: [Option<&str>; 2]| Arc::new(StringArray::from_iter(texts)) as ArrayRef;
    let padded = group(vec![
        ("city", optional([Some("Oslo"), None])),
        ("song", optional([None, Some("Help")])),
    ]);
    let with = |arguments, features| {
        let call = group(vec![("name", strings(["weather", "play"])), ("arguments", arguments)]);
        let reply = group(vec![("role", strings(["assistant"; 2])), ("function_call", call)]);
        arrow(vec![("prompt", strings(["Rain?", "Music!"])), ("response", reply)], features, true)
    };
    let arguments = |name, content: Vec<u8>| -> Value {
        let report = sandbox.report(name, content, "llm-sft", &[]);
        let warns = warnings(&report).contains("null arguments");
        json!([column(&report, "/messages/1/tool_calls/0/function/arguments"), warns])
    };
    let expected = json!([[{"city": "Oslo"}, {"song": "Help"}], true]);
    assert_eq!(arguments("a.parquet", padded_calls()), expected);
    assert_eq!(arguments("a.arrow", with(padded, json!({}))), expected);

    // A null inside a value that is stored as JSON text is no padding.
    let as_json =
        json!({"response": {"function_call": {"arguments": {"days": {"_type": "Json"}}}}});
    let days = group(vec![("days", strings([r#"{"to": null}"#, "3"]))]);
    assert_eq!(
        arguments("a.arrow", with(days, as_json)),
        json!([[{"days": {"to": null}}, {"days": 3}], false])
    );
}

#[test]
fn a_small_file_that_expands_without_bounds_is_refused() {
    let sandbox = Sandbox::new();
    let one_row = |count| Vec::from_iter((0..count).map(|at| i16::from(at > 0)));
    let flags = nested_parquet("message a { repeated boolean text; }", |_, column| {
        let column = column.typed::<BoolType>();
        column.write_batch(&[true; 2000], Some(&[1; 2000]), Some(&one_row(2000))).unwrap();
    });
    let long = "x".repeat(3000);
    let copies = nested_parquet("message a { repeated binary text (UTF8); }", |_, column| {
        let texts = vec![ByteArray::from(&*long); 100];
        let column = column.typed::<ByteArrayType>();
        column.write_batch(&texts, Some(&[1; 100]), Some(&one_row(100))).unwrap();
    });
    let nulls = ListArray::from_iter_primitive::<Int32Type, _, _>([Some(vec![None; 2000])]);
    let nulls = arrow(vec![("text", Arc::new(nulls))], json!({}), true);
    for (name, content) in [("a.parquet", flags), ("a.parquet", copies), ("a.arrow", nulls)] {
        sandbox.write(name, content);
        let error = refused(sandbox.inspect(name, "llm-pretrain", &["--max-row-size=4kB"]));
        assert_mentions(&error, &["Line 1", "--max-row-size"]);
    }

    // No row is too large here, but all of them point at one text.
    let repeated = DictionaryArray::new(
        arrow_array::Int8Array::from(vec![0; 9000]),
        strings(["x".repeat(9000)]),
    );
    sandbox.write("a.arrow", arrow(vec![("text", Arc::new(repeated))], json!({}), true));
    let error = refused(sandbox.inspect("a.arrow", "llm-pretrain", &[]));
    assert_mentions(&error, &["a.arrow", "expands to more than 64 MiB"]);
}
