fn main() {
    // The loader unloads a layer with its last instance. libcuda cannot be unloaded, and a thread that once called us
    // may hold thread-local destructors that point into our code, so the library stays mapped.
    println!("cargo::rustc-cdylib-link-arg=-Wl,-z,nodelete");
    // See src/unwind.rs.
    if std::env::var("CARGO_CFG_TARGET_ARCH").is_ok_and(|arch| arch == "x86_64") {
        println!("cargo::rustc-cdylib-link-arg=-Wl,--wrap=rust_eh_personality");
    }
    println!("cargo::rerun-if-changed=build.rs");
}
