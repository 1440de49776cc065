fn main() {
    // Rust's runtime can leave destructors on the program's threads, which must find their code after `dlclose`.
    println!("cargo::rustc-cdylib-link-arg=-Wl,-z,nodelete");
    // See src/unwind.rs of the layer.
    if std::env::var("CARGO_CFG_TARGET_ARCH").is_ok_and(|arch| arch == "x86_64") {
        println!("cargo::rustc-cdylib-link-arg=-Wl,--wrap=rust_eh_personality");
    }
    // NVIDIA's driver may be in the same process, with the same names. Ours must keep calling ours.
    println!("cargo::rustc-cdylib-link-arg=-Wl,-Bsymbolic-functions");
}
