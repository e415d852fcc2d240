//! `nibble doctor` reports what the trainer finds on this machine, in the user's language.

use std::io::{BufRead, BufReader};
use std::process::Stdio;

use anyhow::Result;
use nibble::msg;
use nibble::params::Device;
use nibble::protocol::DoctorCheck;
use nibble::util::i18n::{Lang, Message};

use crate::{trainer, wording};

pub fn run(lang: Lang) -> Result<u8> {
    let say = |message: Message| println!("{}", message.render(lang));
    let hardware = trainer::hardware()?;
    let build = if hardware.libtorch_has_cuda { "CUDA" } else { "CPU" };
    say(msg!(
        "doctor-libtorch",
        nibble = env!("CARGO_PKG_VERSION"),
        version = &hardware.libtorch,
        build = build
    ));
    say(hardware
        .driver_cuda
        .as_ref()
        .map_or_else(|| msg!("doctor-no-driver"), |cuda| msg!("doctor-driver", cuda = cuda)));
    say(msg!(
        "doctor-cpu",
        threads = hardware.cpu_threads,
        memory = wording::bytes(hardware.memory_mib << 20)
    ));
    for (index, gpu) in hardware.gpus.iter().enumerate() {
        println!("cuda:{index}: {}, {}", gpu.name, wording::bytes(gpu.memory_mib << 20));
    }
    if !hardware.has_gloo {
        say(msg!("processes-need-gloo"));
    }
    if !hardware.has_nccl && hardware.gpus.len() > 1 {
        say(msg!("processes-need-nccl"));
    }
    let mut passed = 0_u32;
    let mut failed = 0_u32;
    match hardware.choose(&Device::default()) {
        Ok(gpu) => say(msg!("doctor-chosen", device = hardware.describe(gpu))),
        Err(error) => {
            failed += 1;
            say(error.message);
        }
    }

    println!();
    let mut child = trainer::command()
        .arg("doctor")
        .stdout(Stdio::piped())
        .spawn()
        .map_err(trainer::cannot_start)?;
    for line in BufReader::new(child.stdout.take().expect("it was piped")).lines() {
        let check: DoctorCheck = serde_json::from_str(&line?)?;
        *(if check.failure.is_some() { &mut failed } else { &mut passed }) += 1;
        let verdict = check
            .failure
            .map_or_else(|| msg!("doctor-ok"), |reason| msg!("doctor-failed", reason = reason));
        let difference =
            check.difference.map(|difference| format!("Δ {difference:.0e}")).unwrap_or_default();
        let DoctorCheck { name, device, loss_before, loss_after, .. } = check;
        println!(
            "{name:<34}{device:<23}{loss_before:.4} → {loss_after:.4}  {difference:<8} {}",
            verdict.render(lang)
        );
    }
    failed += u32::from(!child.wait()?.success());
    println!();
    say(msg!("doctor-total", passed = passed, failed = failed));
    Ok((failed > 0).into())
}
