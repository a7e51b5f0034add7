//! Prints the best speed of the CPU's matrix product on SmolLM2-135M's largest layers, in GFLOP/s.

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let mut best = 0f64;
    for shape in [[256, 576, 1536], [1024, 576, 1536], [1024, 1536, 576]] {
        best = best.max(coevo_backbone::matmul_gflops(shape, 100)?);
    }
    println!("{best:.1}");
    Ok(())
}
