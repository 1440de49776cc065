//! Linking PTX.

use cuvee_difftest::driver::text;

use crate::modules::fixture;
use crate::*;

const CUBIN: u32 = 0;
const PTX: u32 = 1;
const ARCHIVE: u32 = 4;

fn module(body: &str) -> (u32, Vec<u8>) {
    (PTX, format!(".version 8.0\n.target sm_80\n.address_size 64\n{body}\0").into())
}

/// The inputs are called `first` and `second`. An error comes with the log.
fn link(rig: &Rig, inputs: &[(u32, Vec<u8>)]) -> Result<Vec<u8>, (Code, String)> {
    let (mut log, mut state, mut image, mut size) = ([0_u8; 1024], 0_usize, std::ptr::null::<u8>(), 0_usize);
    let (options, mut values, none) = ([5_u32, 6], [log.as_mut_ptr() as usize, log.len()], 0_usize);
    unsafe {
        cu!(rig.driver, cuLinkCreate_v2(2_u32, options.as_ptr(), values.as_mut_ptr(), &raw mut state)).unwrap();
        let added = inputs.iter().zip([c"first", c"second"]).try_for_each(|((kind, data), name)| {
            cu!(rig.driver, cuLinkAddData_v2(state, *kind, data.as_ptr(), data.len(), name.as_ptr(), 0_u32, none, none))
        });
        let completed = added.and_then(|()| cu!(rig.driver, cuLinkComplete(state, &raw mut image, &raw mut size)));
        let linked = completed.map(|()| std::slice::from_raw_parts(image, size).to_vec());
        cu!(rig.driver, cuLinkDestroy(state)).unwrap();
        linked.map_err(|code| (code, text(&log)))
    }
}

#[test]
fn modules_share_their_visible_names_and_keep_their_mov() -> Outcome {
    // Each has a function of its own that is named like an instruction.
    let first = module(
        ".extern .func (.reg .b32 r) theirs();
         .extern .global .b32 shared_word;
         .global .b32 own_word = 1;
         .func (.reg .b32 r) mov() { ld.global.b32 r, [own_word]; ret; }
         .weak .func (.reg .b32 r) replaced() { mov.b32 r, 0; ret; }
         .weak .func (.reg .b32 r) repeated() { mov.b32 r, 5; ret; }
         .visible .entry k(.param .u64 out) {
             .reg .b32 v<5>; .reg .b64 p;
             call (v0), mov, (); call (v1), theirs, (); call (v2), replaced, (); call (v4), repeated, ();
             ld.global.b32 v3, [shared_word];
             ld.param.u64 p, [out];
             st.v4.b32 [p], {v0, v1, v2, v3};
             st.b32 [p + 16], v4;
         }",
    );
    let second = module(
        ".global .b32 own_word = 2;
         .visible .global .b32 shared_word = 4;
         .func (.reg .b32 r) mov();
         .weak .func (.reg .b32 r) repeated() { mov.b32 r, 5; ret; }
         .visible .func (.reg .b32 r) theirs() { call (r), mov, (); ret; }
         .func (.reg .b32 r) mov() { ld.global.b32 r, [own_word]; ret; }
         .visible .func (.reg .b32 r) replaced() { mov.b32 r, 3; ret; } // The text ends in a comment.",
    );
    let rig = Rig::soft(KERNELS);
    for inputs in [[first.clone(), second.clone()], [second, first]] {
        let (linked, out) = (rig.load(link(&rig, &inputs).unwrap())?, rig.upload(&[0_u32; 5])?);
        unsafe { rig.launch(rig.function(linked, "k")?, single(0), &[out]) }?;
        assert_eq!(rig.read::<u32>(out, 5)?, [1, 2, 3, 4, 5]);
    }
    Ok(())
}

#[test]
fn each_module_keeps_its_source_files() -> Outcome {
    let from =
        |name: &str| module(&format!(".visible .entry {name}() {{\n.loc 1 7 1\ntrap;\n}}\n.file 1 \"{name}.cu\""));
    let linked = text(&link(&Rig::soft(KERNELS), &[from("a"), from("b")]).unwrap());
    let sources = cuvee_ptx::syntax::parse(&linked)?.sources;
    let traps = linked.lines().zip(1..).filter(|(line, _)| *line == "trap;");
    let files = traps.map(|(_, number)| sources.file_name(sources.locate(number)?.place.file));
    assert_eq!(Vec::from_iter(files), [Some("a.cu"), Some("b.cu")]);
    Ok(())
}

#[test]
fn the_device_runtime_gives_a_grid_its_barrier() -> Outcome {
    let caller = module(
        ".extern .func (.param .b64 r) cudaCGGetIntrinsicHandle(.param .b32 scope);
         .extern .func (.param .b32 r) cudaCGSynchronize(.param .b64 grid, .param .b32 flags);
         .visible .entry k(.param .u64 out) {
             .reg .b32 v, round; .reg .b64 p; .reg .pred again;
             .param .b32 word, error; .param .b64 grid;
             ld.param.u64 p, [out];
             mov.b32 round, 0;
         ROUND:
             red.add.u32 [p], 1;
             st.param.b32 [word], 1;
             call (grid), cudaCGGetIntrinsicHandle, (word);
             call (error), cudaCGSynchronize, (grid, word);
             ld.volatile.u32 v, [p];
             red.add.u32 [p + 4], v;
             call (error), cudaCGSynchronize, (grid, word);
             add.u32 round, round, 1;
             setp.lt.u32 again, round, 2;
             @again bra ROUND;
         }",
    );
    let rig = Rig::soft(KERNELS);
    let linked = link(&rig, &[caller, (ARCHIVE, b"!<arch>\ncuda_device_runtime.o/".into())]).unwrap();
    let (kernel, out, one) = (rig.function(rig.load(linked)?, "k")?, rig.upload(&[0_u32; 2])?, 1_u32);
    let params = [&raw const out];
    unsafe {
        cu!(
            rig.driver,
            cuLaunchCooperativeKernel(kernel, 3_u32, one, 2_u32, 8_u32, 5_u32, one, 0_u32, 0_usize, params.as_ptr())
        )
    }?;
    // In each round, each of the 240 threads sees the counts of all.
    assert_eq!(rig.read::<u32>(out, 2)?, [480, 240 * (240 + 480)]);
    Ok(())
}

#[test]
fn a_failed_link_names_its_input() {
    let (rig, kernel) = (Rig::soft(KERNELS), || module(".visible .entry k() { ret; }"));
    let cases = [
        (vec![kernel(), kernel()], 218, "`k` is defined in both first and second"),
        (vec![kernel(), module(".entry {")], 218, "second: line 4"),
        (vec![module(".entry {")], 218, "first: line 4"),
        (vec![(CUBIN, fixture("plain.sm_90.cubin"))], 209, "first: the module has no PTX"),
        (vec![(ARCHIVE, b"!<arch>\nother.o/".into())], 801, ""),
        (vec![], 218, "nothing to link"),
    ];
    for (inputs, code, reason) in cases {
        let (error, log) = link(&rig, &inputs).unwrap_err();
        assert!(error == Code(code) && log.contains(reason), "{error}: {log}, not {code}: {reason}");
    }
}
