//! What the parser and the lowering make of good, bad and unsupported text.

use cuvee_ptx::ir::{self, Op, Ordering, Scope};
use cuvee_ptx::syntax::parse;
use cuvee_ptx::{Error, ErrorKind, Features, KernelInfo, SourcePlace, lower};

const HEADER: &str = ".version 8.0\n.target sm_90a, debug\n.address_size 64\n";

/// Forms that clang, Triton, numba and debug builds write.
const MIXED: &str = r#"
    .file 1 "a \"b\".cu", 1700000000, 12
    .common .global .align 8 .u64 environment;
    .extern .func (.param .b32 r) vprintf(.param .b64 a, .param .b64 b);
    .extern .shared .align 16 .b8 rest[];
    .shared .align 2 .b8 odd[6];
    .weak .func leaf() .noreturn { .local .align 4 .b8 depot[12]; .shared .u64 own[2]; st.shared.u64 [own], 0; trap; }
    .visible .entry plain(.param .u8 a, .param .u64 .ptr .global .align 1 b, .param .align 4 .b8 c[12],
                          .param .align 16 .b8 d[16], .param.u16 e) .reqntid 128 .minnctapersm 2 {
        .reg .b32 %r<3>; .reg .b64 %rd<2>; .reg .pred %p<2>;
        .loc 1 7 3, function_name $L__info_string0+4, inlined_at 1 2 3, novel 5
        .pragma "nounroll";
        @%p1 ld.global.L1::evict_last.b32 { %r1 }, [ %rd1 + 0 ]; /* a comment
        of two lines */ st.shared::cta.b8 [odd+-0], %r1;
        mov.u32 %r2, rest;
        call.uni leaf, ();
    }
    .entry prints() { .reg .b32 r; call (r), vprintf, (0, 0); }
    .section .debug_info { .b32 .debug_abbrev $L__start: .b8 2, 0 .b64 $L__end-$L__start }
"#;

fn kernels(text: &str) -> Vec<KernelInfo> {
    parse(&format!("{HEADER}{text}")).unwrap().kernels()
}

fn lowered(text: &str) -> ir::Module {
    lower(&parse(&format!("{HEADER}{text}")).unwrap()).unwrap()
}

fn error(text: &str) -> Error {
    let text = format!("{HEADER}{text}");
    parse(&text).and_then(|module| lower(&module)).expect_err("the text is refused")
}

#[test]
fn the_forms_of_several_compilers_are_lowered() {
    let text = format!("\u{feff}{HEADER}{MIXED}\0padding").replace('\n', "\r\n");
    assert_eq!(lower(&parse(&text).unwrap()).unwrap().functions.len(), 3);
}

#[test]
fn each_parameter_lies_at_its_own_alignment() {
    let plain = &kernels(MIXED)[0];
    let places: Vec<_> = plain.parameters.iter().map(|p| (p.offset, p.size, p.align)).collect();
    assert_eq!(places, [(0, 1, 1), (8, 8, 8), (16, 12, 4), (32, 16, 16), (48, 2, 2)]);
    assert_eq!((plain.parameter_bytes, plain.bounds.required_block), (50, Some([128, 1, 1])));
}

#[test]
fn a_kernel_is_charged_with_what_it_reaches_and_no_more() {
    let [plain, prints] = &kernels(MIXED)[..] else { panic!("there are two kernels") };
    assert_eq!((plain.shared_bytes, plain.local_bytes), (24, 12));
    assert_eq!(plain.features, Features::CALLS | Features::DYNAMIC_SHARED);
    assert_eq!((prints.shared_bytes, &prints.external_symbols[..]), (0, &["vprintf".to_owned()][..]));
}

#[test]
fn an_indirect_call_reaches_every_function_whose_address_is_taken() {
    let text = ".func again() { call again; } .func never() { tex.1d.v4.s32.s32 {a, b, c, d}, [t, {x}]; }
        .global .u64 table[1] = {again};
        .entry k() { .reg .b64 f; p: .callprototype _ (); call f, p; }";
    assert_eq!(kernels(text)[0].features, Features::CALLS | Features::INDIRECT_CALLS | Features::UNBOUNDED_STACK);
}

#[test]
fn broken_text_gets_its_line_and_column() {
    for (body, column, words) in [
        ("add.u32 r, r r;", 14, "expected `,` or `;`, found `r`"),
        ("add.u32 r, r, 0x;", 15, "`0x` is not a number"),
        ("add.u32 r, r, 1 / 0;", 17, "`/` has no value"),
        ("add.u32 r, r, #;", 15, "unexpected character '#'"),
        ("  /* open", 3, "never ends"),
        ("  ad.u32 r, r, 1;", 3, "`ad` is not a PTX instruction"),
        ("add.u32 r, r;", 1, "takes 3 operands, but has 2"),
        ("add.u64 r, r, r;", 1, "needs `.u64`, but `r` is `.b32`"),
        ("add.u32 r, r, q2;", 1, "`q2` is not declared"),
        ("bra nowhere;", 1, "`nowhere` is not declared"),
        ("a: a:", 4, "declared twice"),
        ("mul.u32 r, r, r;", 1, "needs one of .lo .hi .wide"),
        ("st.const.u32 [0], r;", 1, "read-only"),
        ("bar.sync 16;", 1, "0 to 15"),
    ] {
        let error = error(&format!(".entry k() {{ .reg .b32 r, q<2>;\n{body}\n}}"));
        assert_eq!(
            (error.kind, error.position.line, error.position.column),
            (ErrorKind::Invalid, 5, column),
            "{error}"
        );
        assert!(error.message.contains(words), "{error}");
    }
}

#[test]
fn everything_unsupported_in_a_kernel_is_listed_by_name() {
    let text = format!(
        "{HEADER}.extern .func missing();
        .func callee() {{ wgmma.fence.sync.aligned; }}
        .entry fine() {{ ret; }}
        .entry k() .explicitcluster {{
            .reg .b32 r; call callee; barrier.cluster.arrive; mov.u32 r, %cluster_ctarank; call missing;
            add.novel.u32 r, r, r;
        }}"
    );
    let module = lower(&parse(&text).unwrap()).unwrap();
    let names = ["wgmma.fence", ".explicitcluster", "barrier.cluster.arrive", "%cluster_ctarank", "missing", ".novel"];
    let errors = module.unsupported(&module.kernels[1]);
    assert_eq!(errors.len(), names.len());
    for (error, name) in errors.iter().zip(names) {
        assert!(error.kind == ErrorKind::Unsupported && error.message.contains(name), "{error}");
    }
    assert_eq!((&module.kernels[0].refusal, module.kernels[1].refusal.as_ref()), (&None, Some(errors[0])));
}

#[test]
fn what_is_not_understood_is_refused_and_gets_no_default() {
    for (body, words) in [
        ("mov.u32 r, %pm0;", "`%pm0`"),
        ("mov.u32 r, %envreg3;", "`%envreg3`"),
        ("div.f32 r, r, r;", "rounding mode"),
        ("cvt.f32.s32 r, r;", "rounding mode"),
        ("prefetch.novel [r];", "`.novel`"),
        ("cp.async.mbarrier.arrive.novel.b64 [r];", "`.novel`"),
        (".param .b8 short[4]; call wide, (short);", "of 4 bytes, for 8 bytes"),
    ] {
        let module = lowered(&format!(".func wide(.param .b8 x[8]) {{ }} .entry k() {{ .reg .b32 r; {body} }}"));
        let refusal = module.kernels[0].refusal.as_ref().expect(body);
        assert!(refusal.message.contains(words), "{refusal}");
    }
    for header in [".target sm_12, map_f64_to_f32", ".target sm_80\n.address_size 32"] {
        assert_eq!(
            lower(&parse(&format!(".version 8.0\n{header}")).unwrap()).unwrap_err().kind,
            ErrorKind::Unsupported
        );
    }
}

#[test]
fn a_variable_that_cannot_be_made_refuses_only_the_kernels_that_name_it() {
    let module = lowered(
        ".extern .func missing(); .global .u64 table[1] = {missing};
        .entry fine() { } .entry k() { .reg .b64 d; ld.global.u64 d, [table]; }",
    );
    assert_eq!(module.kernels.iter().map(|kernel| kernel.refusal.is_some()).collect::<Vec<_>>(), [false, true]);
}

#[test]
fn lowering_keeps_what_only_some_back_ends_need() {
    let module = lowered(
        ".entry k() { .reg .b32 r; .reg .b64 d;
        ld.acquire.cta.u32 r, [d]; fence.sc.sys; mul.f32 r, r, r; mul.rn.f32 r, r, r; rcp.approx.f32 r, r;
        tex.acube.v4.s32.f32 {r, r, r, r}, [d, {r, r, r, r}]; cp.async.wait_group 2;
        barrier.sync 0; barrier.sync.aligned 0; end: bra.uni end; }",
    );
    let body = &module.functions[0].body;
    assert!(matches!(body[0].op, Op::Load(ir::Access { ordering: Ordering::Acquire, scope: Scope::Block, .. }, _)));
    assert_eq!(body[1].op, Op::Fence(Ordering::Sequential, Scope::System));
    let mode = |at: usize| if let Op::Float(.., mode) = body[at].op { mode } else { panic!("it is arithmetic") };
    assert_eq!([mode(2).may_contract, mode(3).may_contract, mode(4).approximate], [true, false, true]);
    let Op::Image(_, ir::ImageForm { geometry, texel, .. }) = body[5].op else { panic!("it samples") };
    assert_eq!((geometry, texel), (ir::Geometry { axes: 3, layered: true, cube: true }, cuvee_ptx::Type::S32));
    assert_eq!(body[6].op, Op::AwaitCopies(Some(2)));
    assert_eq!([7, 8, 9].map(|at| body[at].converged), [false, true, true]);
}

#[test]
fn each_instruction_can_be_traced_to_its_source_line() {
    let module = lowered(MIXED);
    let source = |function: usize| module.sources.locate(module.functions[function].body[0].line);
    let location = source(1).unwrap();
    assert_eq!(location.place, SourcePlace { file: 1, line: 7, column: 3 });
    assert_eq!(location.inlined_at, Some(SourcePlace { file: 1, line: 2, column: 3 }));
    assert_eq!((source(0), source(2)), (None, None));
    assert!(module.sources.file_name(1).unwrap().ends_with(".cu"));
}

/// Walking the chain once for each kernel would take 400 million steps.
#[test]
fn kernels_that_share_a_long_chain_of_calls_are_each_charged_with_their_part() {
    let count = 20_000;
    let mut text = ".shared .u32 cell; .func f0() { st.shared.u32 [cell], 0; }".to_owned();
    text.extend((1..count).map(|n| format!(".func f{n}() {{ .local .u32 own; call f{}; }}\n", n - 1)));
    text.extend((0..count).map(|n| format!(".entry k{n}() {{ call f{n}; }}\n")));
    let module = lowered(&text);
    assert!((0..).zip(&module.kernels).all(|(n, it)| (it.info.local_bytes, it.info.shared_bytes) == (4 * n, 4)));
}

#[test]
fn an_initialiser_takes_only_the_bytes_that_it_gives() {
    let module = lowered(".global .u16 rows[][1000000000] = {{1, 2}, {}, {0x304}};");
    let runs: Vec<_> = module.variables[0].bytes.runs().collect();
    assert_eq!(runs, [(0, &[1, 0, 2, 0][..]), (4_000_000_000, &[4, 3])]);
    assert_eq!(module.variables[0].size, 6_000_000_000);
}

#[test]
fn text_beyond_a_limit_is_refused_by_that_limit() {
    let many = 100_000;
    for (text, words) in [
        (format!(".global .u32 a = {}1;", "(".repeat(many)), "more than 64 deep"),
        (format!(".global .u32 a = {}1;", "-".repeat(many)), "more than 64 deep"),
        (format!(".global .u32 a = {}1;", "1 ? 1 : ".repeat(many)), "more than 64 deep"),
        (format!(".entry k() {}", "{".repeat(many)), "more than 256 deep"),
        (".global .u64 a[4294967296][4294967296];".to_owned(), "larger than 1024 GiB"),
        (".entry k(.param .b8 a[32765]) { }".to_owned(), "the most is 32764"),
        (".entry k() { .local .b8 a[524289]; }".to_owned(), "more than 524288 bytes"),
        (".const .b8 a[65537];".to_owned(), "beyond 65536 bytes"),
    ] {
        assert!(error(&text).message.contains(words), "{}", error(&text));
    }
}

#[test]
fn damaged_text_gets_an_answer_with_a_place_inside_it() {
    let mut rng = fastrand::Rng::with_seed(1);
    for _ in 0..2000 {
        let mut bytes = format!("{HEADER}{MIXED}").into_bytes();
        for _ in 0..rng.usize(1..4) {
            let (from, to) = (rng.usize(..bytes.len()), rng.usize(..bytes.len()));
            bytes[to] = bytes[from];
        }
        let text = String::from_utf8(bytes).unwrap();
        if let Err(error) = parse(&text).and_then(|module| lower(&module).map(|_| module.kernels())) {
            let line = text.split('\n').nth(error.position.line as usize - 1).expect("the line exists");
            assert!(error.position.column as usize <= line.len() + 1, "{error}");
        }
    }
}

#[test]
fn a_kernel_reaches_variables_by_name_or_once_an_address_is_let_out() {
    let tied = |declarations: &str, body: &str| -> Vec<bool> {
        let text = format!(
            ".global .u32 table[8]; {declarations}
            .entry user(.param .u64 out) {{ .reg .b64 a, b, to; .reg .b32 x; .reg .pred p; ld.param.u64 to, [out]; {body} }}
            .entry other(.param .u64 at) {{ .reg .b64 a; ld.param.u64 a, [at]; st.u32 [a], 1; }}"
        );
        kernels(&text).iter().map(|kernel| kernel.features.contains(Features::WRITABLE_VARIABLES)).collect()
    };
    assert_eq!(tied("", ""), [false, false]);
    for (declarations, body) in [
        ("", "ld.global.u32 x, [table+4]; st.u32 [to], x;"),
        ("", "mov.u64 a, table; add.u64 b, a, 8; atom.global.add.u32 x, [b], 1; st.u32 [to], x;"),
        ("", "mov.u64 a, table; setp.lt.u64 p, a, to; selp.u32 x, 1, 0, p; st.u32 [to], x;"),
        (".func bump() { red.global.add.u32 [table], 1; }", "call bump;"),
        ("", ".global .u32 own; st.global.u32 [own], 1;"),
    ] {
        assert_eq!(tied(declarations, body), [true, false], "{body}");
    }
    for (declarations, body) in [
        ("", "mov.u64 a, table; cvta.global.u64 b, a; st.u64 [to], b;"),
        ("", "again: st.u64 [to], b; add.u64 b, a, 4; mov.u64 a, table; bra again;"),
        ("", "mov.u64 a, table; atom.exch.b64 b, [to], a;"),
        ("", ".reg .b32 y; mov.u64 a, table; mov.b64 {x, y}, a; st.v2.u32 [to], {x, y};"),
        (".func keep(.reg .b64 at) { }", "mov.u64 a, table; call keep, (a);"),
        (".func (.reg .b64 at) find() { mov.u64 at, table; }", "call (a), find;"),
        (".const .u64 pointer = table;", ""),
        ("", ".global .u32 own; mov.u64 a, own; st.u64 [to], a;"),
    ] {
        assert_eq!(tied(declarations, body), [true, true], "{body}");
    }
}
