//! Compares the formats with their own libraries, on the fixtures that
//! `tests/fixtures/make_quantized.py` wrote.

use std::path::{Path, PathBuf};

use nibble::model::TensorFile;
use nibble::params::{QuantMethod, Quantization};
use serde_json::{Value, json};
use tch::{Device, Kind, Tensor};

use super::{SharedWeight, StoredLayer, mxfp4, quantize, restore};
use crate::kernels::cuda::emulator::emulate;
use crate::kernels::{Kernels, Simd};
use crate::runtime::context::Compute;
use crate::runtime::tensor_io;
use crate::runtime::weight_files::WeightFiles;
use crate::testing::{assert_close, fixture, portable};

const SHAPE: [i64; 2] = [32, 96];

fn path_of(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/quantized").join(name)
}

fn layer_cases() -> serde_json::Map<String, Value> {
    serde_json::from_slice(&std::fs::read(path_of("layers.json")).unwrap()).unwrap()
}

fn every_compute() -> Vec<Compute> {
    let others = [Kernels::Portable, Kernels::Cuda(emulate(str::to_owned))];
    let all = Simd::available().map(Kernels::Cpu).chain(others);
    all.map(|kernels| Compute::native(Kind::Float, kernels)).collect()
}

/// The tolerance is that of the sums' order. Weights that differ in their last bit exceed it.
#[track_caller]
fn assert_signature(weight: &Tensor, expected: &Tensor, what: &str) {
    let factors = Tensor::arange_start(1, weight.size()[1] + 1, (Kind::Double, Device::Cpu)).sqrt();
    let signature = weight.to_kind(Kind::Double).mv(&factors);
    assert_close(&signature, &expected.view_dtype(Kind::Double), 1e-13, what);
}

/// Restores the layer at `path` in a copy of `file` that has this `quantization_config` beside it.
fn restored(
    file: &Path,
    config: &Value,
    path: &str,
    shape: [i64; 2],
    compute: Compute,
) -> anyhow::Result<SharedWeight> {
    let folder = tempfile::tempdir()?;
    let copy = folder.path().join("model.safetensors");
    std::fs::copy(file, &copy)?;
    let config = json!({"quantization_config": config}).to_string();
    std::fs::write(folder.path().join("config.json"), config)?;
    let files = WeightFiles::open(&[copy], Device::Cpu, &|_, _| Ok(()))?;
    let layer = StoredLayer { files: &files, path, shape };
    Ok(restore(&layer, &Quantization::default(), compute)?.expect("the layer is quantized"))
}

#[test]
fn each_stored_layout_has_its_librarys_values_under_every_set_of_kernels() {
    let path = path_of("layers.safetensors");
    let file = TensorFile::open(&path).unwrap();
    for compute in every_compute() {
        for (name, case) in &layer_cases() {
            let weight = restored(&path, &case["quantization_config"], name, SHAPE, compute);
            let weight = weight.unwrap_or_else(|error| panic!("{name}: {error}"));
            // A library rounds each weight to the dtype of its scales.
            let mut kinds = [Kind::Float, Kind::Half, Kind::BFloat16].into_iter();
            let kind = kinds.find(|&kind| case["dtype"] == tensor_io::dtype_name(kind)).unwrap();
            let expected = tensor_io::read(&file, &format!("{name}.signature")).unwrap().unwrap();
            let what = format!("{name} with {}", compute.kernels.name());
            assert_signature(&weight.dequantize(kind), &expected, &what);
            assert!(weight.packed().is_some() && weight.bytes() < 32 * 96 * 5 / 4, "{what}");
        }
    }
}

#[test]
fn a_weight_that_is_stored_again_keeps_its_values() {
    let folder = tempfile::tempdir().unwrap();
    let (original, again) = (path_of("layers.safetensors"), folder.path().join("again"));
    for (name, case) in &layer_cases() {
        let weight = restored(&original, &case["quantization_config"], name, SHAPE, portable());
        let weight = weight.unwrap();
        let parts = weight.stored(Kind::Float).into_iter();
        let parts = Vec::from_iter(parts.map(|(part, tensor)| (format!("a.{part}"), tensor)));
        tensor_io::write(&again, &parts, ("format", "pt")).unwrap();
        let copy = restored(&again, &Value::Null, "a", SHAPE, portable()).unwrap();
        assert!(copy.dequantize_portable().equal(&weight.dequantize_portable()), "{name}");
    }
}

#[test]
fn a_layer_that_does_not_fit_its_model_or_its_configuration_is_refused() {
    let path = path_of("layers.safetensors");
    let refusal = |path: &Path, config: &Value, name: &str, shape| {
        restored(path, config, name, shape, portable()).err().expect(name).to_string()
    };
    let cases = layer_cases();
    for (name, case) in &cases {
        for shape in [[64, 96], [32, 160]] {
            assert!(refusal(&path, &case["quantization_config"], name, shape).contains(name));
        }
    }
    assert!(refusal(&path, &Value::Null, "awq", SHAPE).contains("quantization_config"));
    assert!(refusal(&path, &Value::Null, "fp8-blocks", SHAPE).contains("damaged"));

    // A group beyond the last would make a kernel read outside the scales.
    let file = TensorFile::open(&path).unwrap();
    let parts = ["qweight", "qzeros", "scales", "g_idx"].map(|part| {
        let tensor = tensor_io::read(&file, &format!("gptq-reordered.{part}")).unwrap().unwrap();
        (format!("a.{part}"), if part == "g_idx" { tensor + 1 } else { tensor })
    });
    let damaged = tempfile::NamedTempFile::new().unwrap();
    tensor_io::write(damaged.path(), &parts, ("format", "pt")).unwrap();
    let config = &cases["gptq-reordered"]["quantization_config"];
    assert!(refusal(damaged.path(), config, "a", SHAPE).contains("damaged"));
}

#[test]
fn eetq_quanto_and_fp8_round_as_their_libraries_do() {
    let expected = fixture("quantized/rounding");
    let [first, second] = [0, 1].map(|at| expected["left"].get(at) * expected["right"].get(at));
    let whole = Tensor::cat(&[&expected["special"], &(first + second)], 0);
    let compute = Compute::native(Kind::Float, Kernels::for_cpu());
    for method in [QuantMethod::Eetq, QuantMethod::Quanto, QuantMethod::Fp8] {
        for quant_bits in method.bit_widths() {
            let settings =
                Quantization { quant_method: Some(method), quant_bits, ..Quantization::default() };
            for [outputs, inputs] in [[256, 384], [130, 300], [8, 192], [8, 96]] {
                let weight = whole.narrow(0, 0, outputs).narrow(1, 0, inputs).contiguous();
                let rounded = quantize(&weight, &settings, compute).unwrap();
                let name = format!("{method}.{quant_bits}.{outputs}.{inputs}");
                assert_signature(&rounded.dequantize(Kind::Float), &expected[&name], &name);
                assert_signature(&rounded.dequantize_portable(), &expected[&name], &name);
            }
        }
    }
}

#[test]
fn mxfp4_has_transformers_values_in_17_bytes_for_each_block() {
    let expected = fixture("quantized/rounding");
    let [blocks, scales, values] =
        ["blocks", "scales", "values"].map(|part| &expected[&format!("mxfp4.{part}")]);
    let odd_rows = |tensor: &Tensor| tensor.slice(0, 1, None, 2);
    for compute in every_compute() {
        let weight = mxfp4(&odd_rows(blocks), &odd_rows(scales), compute).unwrap();
        assert!(weight.dequantize(Kind::Float).equal(&odd_rows(values)));
        assert_eq!(weight.bytes(), 3 * 3 * 17);
    }
    assert!(mxfp4(blocks, &odd_rows(scales), portable()).is_none());
    assert!(mxfp4(blocks, &scales.to_kind(Kind::Float), portable()).is_none());
}
