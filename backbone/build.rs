//! With the feature `cuda`, compiles the GPU's kernels with nvcc.

use std::env;
use std::path::PathBuf;
use std::process::{Command, ExitCode};

/// Machine code for Ampere and Hopper. The driver compiles the PTX for an older or a newer GPU.
const TARGETS: [&str; 3] = [
    "arch=compute_75,code=compute_75",
    "arch=compute_80,code=[sm_80,compute_80]",
    "arch=compute_90,code=sm_90",
];

fn main() -> ExitCode {
    println!("cargo::rerun-if-changed=build.rs");
    if env::var_os("CARGO_FEATURE_CUDA").is_none() {
        return ExitCode::SUCCESS;
    }
    println!("cargo::rerun-if-changed=cuda");
    let output = PathBuf::from(env::var_os("OUT_DIR").unwrap_or_default()).join("kernels.fatbin");
    let status = Command::new("nvcc")
        .args([
            "--fatbin",
            "-std=c++17",
            "--threads=0",
            "-Xfatbin=-compress-all",
            "cuda/kernels.cu",
        ])
        .args(TARGETS.map(|target| format!("--generate-code={target}")))
        .arg("-o")
        .arg(output)
        .status();
    match status {
        Ok(status) if status.success() => return ExitCode::SUCCESS,
        Ok(_) => eprintln!("nvcc could not compile the kernels; they need CUDA 12 or later"),
        Err(error) => eprintln!("the feature `cuda` needs CUDA's nvcc on PATH: {error}"),
    }
    ExitCode::FAILURE
}
