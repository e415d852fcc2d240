//! Benchmarks this CPU's peak rate, and how near each way of multiplying by a 4-bit weight comes to
//! it.

use std::time::{Duration, Instant};

use anyhow::Result;
use nibble::params::{QuantMethod, Quantization};
use nibble::util::random;
use serde_json::json;
use tch::Kind;

use crate::ffi::{in_parallel, keep_freed_memory};
use crate::kernels::{Kernels, Simd};
use crate::quant::{self, Product};
use crate::runtime::context::Compute;
use crate::runtime::tensor_io;

/// Each shape is tokens, outputs and inputs. They are the layers of SmolLM2-135M and 1.7B in training.
const SHAPES: [[i64; 3]; 5] =
    [[400, 576, 576], [400, 1536, 576], [400, 576, 1536], [400, 8192, 2048], [2048, 2048, 2048]];
const TIME_FOR_EACH: Duration = Duration::from_secs(1);
const SPIN_ROUNDS: usize = 5_000_000;

/// Returns GFLOP/s from the shortest time, since whatever else the machine does can only add to it.
fn rate(operations: f64, work: impl Fn()) -> f64 {
    let started = Instant::now();
    let mut times = Vec::new();
    while times.len() < 3 || started.elapsed() < TIME_FOR_EACH {
        let begun = Instant::now();
        work();
        times.push(begun.elapsed());
    }
    (operations / times.into_iter().min().unwrap_or_default().as_secs_f64() / 1e9).round()
}

pub fn run() -> Result<()> {
    keep_freed_memory();
    let threads = tch::get_num_threads() as usize;
    let peak = |spin: &(dyn Fn(usize) -> f64 + Sync)| {
        rate(spin(1) * (SPIN_ROUNDS * threads) as f64, || {
            in_parallel(0..threads, |_| _ = spin(SPIN_ROUNDS))
        })
    };
    let best = Simd::available().last();
    crate::runtime::stdout::print_json(&json!({
        "threads": threads,
        "peak_gflops": best.map(|simd| peak(&|rounds| simd.spin(rounds))),
        "bf16_peak_gflops": best.and_then(Simd::in_bf16).map(|bf16| peak(&|rounds| bf16.spin(rounds))),
    }))?;

    let settings = Quantization {
        quant_method: Some(QuantMethod::Bnb),
        quant_bits: 4,
        ..Quantization::default()
    };
    let random = |shape: [i64; 2]| tensor_io::uniform(&shape, 1.0, random::stream(0, "rates", 0));
    for [tokens, outputs, inputs] in SHAPES {
        let [weight, input, gradient] =
            [[outputs, inputs], [tokens, inputs], [tokens, outputs]].map(random);
        let operations = 4.0 * (tokens * outputs * inputs) as f64;
        let mut line = json!({"tokens": tokens, "outputs": outputs, "inputs": inputs});
        line["libtorch_float"] =
            rate(operations, || drop((input.mm(&weight.tr()), gradient.mm(&weight)))).into();
        for simd in Simd::available() {
            let kind = if simd.bf16().is_some() { Kind::BFloat16 } else { Kind::Float };
            let packed =
                quant::quantize(&weight, &settings, Compute::on_cpu(kind, Kernels::Cpu(simd)));
            let packed = &*packed.expect("it has four bits");
            let products =
                || [Product::forward(&input, packed), Product::backward(&gradient, packed)];
            let both_ways = || drop(products().map(|product| product.take(Kind::Float)));
            line[simd.name()] = rate(operations, both_ways).into();
        }
        crate::runtime::stdout::print_json(&line)?;
    }
    Ok(())
}
