//! `cuvee inspect`, on modules whose sources give the expected values.

use std::process::Command;

/// Whether the tool succeeded, and all that it printed, with single spaces.
fn inspect(arguments: &[&str]) -> (bool, String) {
    let modules = concat!(env!("CARGO_MANIFEST_DIR"), "/../binary/tests/modules");
    let output =
        Command::new(env!("CARGO_BIN_EXE_cuvee")).current_dir(modules).arg("inspect").args(arguments).output().unwrap();
    let text = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
    (output.status.success(), text.split_whitespace().collect::<Vec<_>>().join(" "))
}

fn expect(arguments: &[&str], success: bool, facts: &[&str]) {
    let (succeeded, text) = inspect(arguments);
    assert_eq!(succeeded, success, "{text}");
    for fact in facts {
        assert!(text.contains(fact), "`{fact}` is not in: {text}");
    }
}

#[test]
fn parameters_and_shared_memory_are_listed() {
    let weigh = "weigh parameter offset size align type 0 0 1 1 .u8 1 16 32 16 .b8[32] 2 48 2 2 .u16 3 56 8 8 .u64";
    for file in ["plain.ptx", "plain.zstd.fatbin"] {
        expect(&[file], true, &["softcuda can load it", weigh, "shared memory: 400 bytes", "0 bytes, and dynamic"]);
    }
}

#[test]
fn what_softcuda_cannot_run_is_named() {
    expect(
        &["obstacles.ptx"],
        true,
        &["softcuda can load it, but cannot run", "`barrier.cluster.arrive`", "local memory: 16000 bytes"],
    );
    expect(
        &["obstacles.sm_90.cubin"],
        true,
        &["machine code for sm_90", "there is no PTX", "external symbol `malloc`"],
    );
}

#[test]
fn the_middle_ends_output_can_be_shown() {
    expect(
        &["plain.ptx", "--ir"],
        true,
        &["kernel saxpy, with a frame of 0 bytes block0():", "= float_fma v", "store.b32.global"],
    );
    expect(&["plain.sm_90.cubin", "--ir"], false, &["no PTX for --ir"]);
}

#[test]
fn a_kernel_that_waits_for_its_whole_grid_is_pointed_out() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("grid.ptx");
    std::fs::write(&file, ".version 8.0\n.target sm_80\n.entry k() { .reg .u32 a; mov.u32 a, %envreg1; }").unwrap();
    expect(&[file.to_str().unwrap()], true, &["needs a cooperative launch"]);
}

#[test]
fn a_bad_file_gets_an_error_that_says_why() {
    let folder = tempfile::tempdir().unwrap();
    let broken = folder.path().join("broken.ptx");
    std::fs::write(&broken, ".version 8.0\r\n.target sm_80\r\n.address_size 64\r\n.entry k() {\r\n  bra nowhere;\r\n}")
        .unwrap();
    expect(&[broken.to_str().unwrap()], false, &["broken.ptx", "line 5, column", "nowhere"]);
    expect(&["absent.ptx"], false, &["cannot read absent.ptx"]);
    expect(&["plain.zstd.fatbin", "--sm", "75"], false, &["no code for sm_75", "PTX for compute_90"]);
}

#[test]
fn a_cache_blob_lists_the_kernels_of_its_source() {
    let (source, machine) = (
        include_bytes!("../../binary/tests/modules/plain.ptx"),
        include_bytes!("../../binary/tests/modules/plain.sm_90.cubin"),
    );
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("module.cache");
    let expect_blob = |bytes: &[u8], success, facts: &[&str]| {
        std::fs::write(&path, bytes).unwrap();
        expect(&[path.to_str().unwrap()], success, facts);
    };
    let blob = cuvee_binary::Blob { sm: 90, driver: 12_080, source, machine };
    expect_blob(&blob.write(), true, &["cache blob", "sm_90 from CUDA 12.8", "weigh parameter", "1 16 32 16 .b8[32]"]);
    expect_blob(&cuvee_binary::Blob { machine: &[], ..blob }.write(), true, &["no machine code", "weigh parameter"]);
    expect_blob(&blob.write()[..100], false, &["module.cache", "cache blob is cut short"]);
}

#[test]
fn what_does_not_translate_to_a_shader_is_named() {
    expect(&["plain.ptx"], true, &["the shader route can load it saxpy", "translates to a shader"]);
    let refused =
        ["the shader route can load it, but cannot run", "cannot run as a shader: line", "`malloc` cannot be"];
    expect(&["obstacles.ptx"], true, &refused);
    expect(&["plain.sm_90.cubin"], true, &["the shader route cannot load it: there is no PTX"]);
}

#[test]
fn each_shader_gets_a_file_of_its_own_whatever_its_name() {
    let folder = tempfile::tempdir().unwrap();
    let (file, out) = (folder.path().join("names.ptx"), folder.path().join("new/folder"));
    let long = "k".repeat(300);
    let names = ["ab", "a$b", "$ab", &format!("{long}1"), &format!("{long}2")];
    let kernels = names.map(|name| format!(".entry {name}() {{ ret; }}\n")).concat();
    std::fs::write(&file, format!(".version 8.0\n.target sm_80\n.address_size 64\n{kernels}")).unwrap();
    let (file, out) = (file.to_str().unwrap(), out.to_str().unwrap());

    expect(&[file, "--spirv", out, "--block", "8,4"], true, &["/ab.spv, for blocks of 8 x 4 x 1", "/ab-1.spv"]);
    let written: Vec<_> =
        std::fs::read_dir(out).unwrap().map(|it| std::fs::read(it.unwrap().path()).unwrap()).collect();
    assert_eq!(written.len(), names.len());
    assert!(written.iter().all(|shader| shader.starts_with(&0x0723_0203_u32.to_le_bytes())));

    expect(&[file, "--spirv", out, "--block", "64,64"], false, &["1 to 1,024 threads"]);
    expect(&[file, "--spirv", file], false, &["cannot make", "names.ptx"]);
    expect(&["plain.sm_90.cubin", "--spirv", out], false, &["--spirv has nothing to write: there is no PTX"]);
}

#[test]
fn a_required_route_decides_the_exit_status() {
    for file in ["plain.ptx", "plain.zstd.fatbin"] {
        expect(&[file, "--require", "soft,shader", "--require=inband"], true, &["weigh parameter"]);
    }
    expect(&["plain.sm_90.cubin", "--require=inband"], true, &[]);
    for route in ["soft", "shader"] {
        let no_ptx = format!("error: plain.sm_90.cubin: the {route} route cannot load it: there is no PTX");
        expect(&["plain.sm_90.cubin", "--require", route], false, &["weigh parameter", &no_ptx]);
    }
    expect(&["plain.ptx", "--require=cuda"], false, &["possible values: soft, shader, inband"]);
}

#[test]
fn each_route_names_the_kernels_that_it_cannot_run() {
    let with_shared =
        |bytes| format!(".shared .b8 s[{bytes}]; .reg .u32 a; mov.u32 a, %tid.x; st.shared.u8 [s + 1], a;");
    let kernels = [
        ("fine", "ret;".to_owned()),
        ("local", ".local .b8 bytes[64]; st.local.u8 [bytes], 1;".into()),
        ("heap", ".param .b64 size, block; st.param.b64 [size], 4; call (block), malloc, (size);".into()),
        ("clustered", "barrier.cluster.arrive;".into()),
        ("grid", ".reg .u32 a; mov.u32 a, %envreg1;".into()),
        ("large", with_shared(100_000)),
        ("huge", with_shared(300_000)),
    ];
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("mixed.ptx");
    let header =
        ".version 8.0\n.target sm_90\n.address_size 64\n.extern .func (.param .b64 p) malloc(.param .b64 n);\n";
    std::fs::write(
        &file,
        kernels.iter().fold(header.to_owned(), |text, (name, body)| text + &format!(".entry {name}() {{ {body} }}\n")),
    )
    .unwrap();
    for (route, expected) in [
        ("soft", &["clustered", "grid", "huge"][..]),
        ("shader", &["clustered", "grid", "heap", "huge"]),
        ("inband", &["clustered", "grid", "heap", "huge", "large", "local"]),
    ] {
        let output = Command::new(env!("CARGO_BIN_EXE_cuvee"))
            .args(["inspect", "--require", route])
            .arg(&file)
            .output()
            .unwrap();
        let errors = String::from_utf8(output.stderr).unwrap();
        let named = errors.lines().skip(1).map(|line| line.trim().split_once(": ").unwrap().0);
        assert_eq!((output.status.code(), &Vec::from_iter(named)[..]), (Some(1), expected), "{errors}");
        assert!(errors.contains(&format!("the {route} route cannot run {} of its 7 kernels", expected.len())));
    }
}
