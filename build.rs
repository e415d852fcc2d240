//! Compiles the C++ bridge and links libtorch into the trainer alone.

use std::env;
use std::path::{Path, PathBuf};

const BRIDGE: &str = "src/trainer/ffi";

fn main() {
    for file in ["bridge.cpp", "c10d.cpp", "errors.h", "gpu.cpp", "profiler.cpp"] {
        println!("cargo::rerun-if-changed={BRIDGE}/{file}");
    }
    println!("cargo::rerun-if-changed=migrations");
    println!("cargo::rerun-if-env-changed=GLOO_INCLUDE");

    let lib =
        PathBuf::from(env::var("DEP_TCH_LIBTORCH_LIB").expect("torch-sys names libtorch's folder"));
    // The test of two NCCL ranks needs a trainer that was built against a CUDA libtorch.
    println!("cargo::rustc-check-cfg=cfg(cuda_libtorch)");
    if lib.join("libtorch_cuda.so").exists() {
        println!("cargo::rustc-cfg=cuda_libtorch");
    }
    std::thread::scope(|scope| {
        scope.spawn(|| {
            compiler(&lib, &["bridge.cpp", "gpu.cpp"]).opt_level(2).compile("nibble_bridge")
        });
        compiler(&lib, &["profiler.cpp"]).compile("nibble_profiler");
        compile_process_groups(&lib);
    });
    println!("cargo::rustc-link-search=native={}", env::var("OUT_DIR").expect("set by cargo"));

    // RUNPATH, unlike RPATH, yields to LD_LIBRARY_PATH. Nothing calls into libtorch.so, so the linker would drop it,
    // and with it the CUDA library that it loads.
    let rpath = format!("-Wl,--enable-new-dtags,-rpath,{}", lib.display());
    for argument in [&rpath, "-Wl,--no-as-needed", "-ltorch"] {
        println!("cargo::rustc-link-arg-bin=nibble-trainer={argument}");
    }
}

fn compiler(lib: &Path, files: &[&str]) -> cc::Build {
    let (mut build, headers) = (cc::Build::new(), lib.with_file_name("include"));
    build.cpp(true).std("c++17").opt_level(0).debug(false).warnings(false);
    build.files(files.iter().map(|file| Path::new(BRIDGE).join(file)));
    // Without cargo's metadata, the archive is linked only where the trainer asks for it.
    build.include(headers.join("torch/csrc/api/include")).include(headers).cargo_metadata(false);
    build
}

/// libtorch holds Gloo and NCCL, but not all the headers for them. Either is left out where those are missing.
fn compile_process_groups(lib: &Path) {
    let mut build = compiler(lib, &["c10d.cpp"]);
    let gloo = env::var_os("GLOO_INCLUDE").map_or("/usr/include".into(), PathBuf::from);
    if gloo.join("gloo/algorithm.h").exists() {
        build.define("USE_C10D_GLOO", None).include(gloo);
    }
    if lib.join("libtorch_cuda.so").exists() {
        // The wheels that come with PyTorch's have CUDA's headers, but for a few that only Triton's has.
        let packages = lib.join("../..");
        let nvidia = packages
            .join("nvidia")
            .read_dir()
            .into_iter()
            .flatten()
            .flatten()
            .map(|entry| entry.path());
        let folders =
            nvidia.chain([packages.join("triton/backends/nvidia"), "/usr/local/cuda".into()]);
        let mut with_nccl = build.clone();
        with_nccl
            .define("USE_C10D_NCCL", None)
            .includes(folders.map(|folder| folder.join("include")));
        with_nccl.include(Path::new(BRIDGE).join("stand_ins"));
        if with_nccl.cargo_warnings(false).try_compile("nibble_c10d").is_ok() {
            return;
        }
        println!(
            "cargo::warning=NCCL's or CUDA's headers are missing: a job will use one GPU at most"
        );
    }
    build.compile("nibble_c10d");
}
