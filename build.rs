//! Compiles the C++ bridge and links libtorch into the trainer alone.

use std::env;
use std::path::PathBuf;

const BRIDGE: &str = "src/trainer/bridge/bridge.cpp";

fn main() {
    println!("cargo::rerun-if-changed={BRIDGE}");
    println!("cargo::rerun-if-changed=migrations");

    let lib = PathBuf::from(env::var("DEP_TCH_LIBTORCH_LIB").expect("torch-sys names libtorch's folder"));
    // Without cargo's metadata, the archive is linked only where the trainer asks for it.
    cc::Build::new()
        .cpp(true)
        .std("c++17")
        .opt_level(1)
        .debug(false)
        .warnings(false)
        .include(lib.with_file_name("include"))
        .file(BRIDGE)
        .cargo_metadata(false)
        .compile("nibble_bridge");
    println!("cargo::rustc-link-search=native={}", env::var("OUT_DIR").expect("set by cargo"));

    // RUNPATH, unlike RPATH, yields to LD_LIBRARY_PATH. Nothing calls into libtorch.so, so the linker would drop it,
    // and with it the CUDA library that it loads.
    let rpath = format!("-Wl,--enable-new-dtags,-rpath,{}", lib.display());
    for argument in [&rpath, "-Wl,--no-as-needed", "-ltorch"] {
        println!("cargo::rustc-link-arg-bin=nibble-trainer={argument}");
    }
}
