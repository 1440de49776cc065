//! Loads, stores, atomics and asynchronous copies, in every state space.

use itertools::iproduct;

use crate::cases::BLOCK_THREADS;
use crate::float::{Type, bits};
use crate::form::Form;
use crate::operands::Domain::Below;

/// A state space, and the qualifier that reaches it. With none, the address is generic.
type Place = (&'static str, &'static str);

const GLOBAL: Place = ("global", ".global");
const SHARED: Place = ("shared", ".shared");
const ATOMIC_PLACES: [Place; 4] = [GLOBAL, SHARED, ("global", ""), ("shared", "")];

pub fn add(forms: &mut Vec<Form>) {
    transfers(forms);
    variables(forms);
    atomics(forms);
    copies(forms);
}

/// Points `p` at 32 bytes that are this thread's own.
fn address((space, qualifier): Place) -> String {
    let own = match space {
        "global" => "mov.u64 p, slot;".into(),
        "local" => ".local .align 16 .b8 own[32]; mov.u64 p, own;".into(),
        _ => {
            format!(".shared .align 16 .b8 own[{}]; mov.u64 p, own; mad.wide.u32 p, thread, 32, p;", BLOCK_THREADS * 32)
        }
    };
    let generic = if qualifier.is_empty() { format!("cvta.{space}.u64 p, p;") } else { String::new() };
    format!(".reg .b64 p; {own} {generic}")
}

fn name(opcode: &str, (space, qualifier): Place) -> String {
    if qualifier.is_empty() { format!("{opcode} to {space}") } else { opcode.into() }
}

/// Fills 16 bytes from `a` and `b`, works on them, and shows them in `d` and `q` unless the work has set those.
fn on_bytes(opcode: &str, place: Place, third: Type, work: &str, show: bool) -> Form {
    let (start, at) = (address(place), place.1);
    let end = if show { format!("ld{at}.v2.b64 {{d, q}}, [p];") } else { String::new() };
    let body = format!("{start} st{at}.v2.b64 [p], {{a, b}}; {work} {end}");
    Form::program(name(opcode, place), &["b64"; 2], &["b64", "b64", third], body)
}

fn transfers(forms: &mut Vec<Form>) {
    for place @ (space, at) in ATOMIC_PLACES.into_iter().chain([("local", ".local"), ("local", "")]) {
        for ty in ["u8", "s8", "b8", "u16", "s16", "u32", "s32", "b64"] {
            let (size, load, store) = (bits(ty) / 8, format!("ld{at}.{ty}"), format!("st{at}.{ty}"));
            forms.push(on_bytes(&load, place, "b64", &format!("{load} d, [p]; {load} q, [p+{size}];"), false));
            forms.push(on_bytes(&store, place, "b64", &format!("{store} [p+{size}], c;"), true));
        }
        for (count, ty) in [(2, "s8"), (4, "u8"), (2, "u16"), (4, "s16"), (2, "f32"), (4, "b32"), (2, "f64")] {
            let (forward, back) = if count == 2 { ("x0, x1", "x1, x0") } else { ("x0, x1, x2, x3", "x2, x0, x3, x1") };
            let (width, vector) = (bits(ty).max(16), format!("{at}.v{count}.{ty}"));
            let work = format!(".reg .b{width} x<4>; ld{vector} {{{forward}}}, [p]; st{vector} [p], {{{back}}};");
            forms.push(on_bytes(&format!("ld{vector}"), place, "b64", &work, true));
        }
        if at.is_empty() {
            let tests = ["global", "shared", "local", "const"]
                .map(|other| format!("isspacep.{other} in, p; shl.b64 d, d, 1; @in or.b64 d, d, 1;"));
            let work = format!(
                ".reg .pred in; mov.b64 d, 0; {} cvta.to.{space}.u64 p, p; ld.{space}.b64 q, [p+8];",
                tests.concat()
            );
            forms.push(on_bytes("isspacep and cvta", place, "b64", &work, false));
        }
    }
    let loads =
        [".volatile.global", ".relaxed.gpu.global", ".acquire.sys.global", ".global.ca", ".global.cg", ".global.cs"];
    for load in loads.into_iter().chain([
        ".global.lu",
        ".global.cv",
        ".global.nc",
        ".global.L1::evict_last",
        ".global.L2::128B",
    ]) {
        forms.push(Form::written(format!("ld{load}.s16 d, [slot+2]"), &["s32"], &["b64"]));
    }
    forms.push(Form::program(
        "ldu.global.u32",
        &["b32"],
        &["b64"],
        ".reg .b64 p; ld.param.u64 p, [operands]; ldu.global.u32 d, [p+64];",
    ));
    for store in
        [".volatile.global", ".relaxed.cta.global", ".release.gpu.global", ".global.wb", ".global.cg", ".global.wt"]
    {
        forms.push(on_bytes(&format!("st{store}.b32"), GLOBAL, "b32", &format!("st{store}.b32 [p+4], c;"), true));
    }
    let no_results = ["membar.cta", "membar.gl", "membar.sys", "fence.sc.gpu", "fence.acq_rel.cta", "nanosleep.u32 20"];
    for text in no_results.into_iter().chain(["prefetch.global.L2 [p]", "prefetchu.L1 [p]"]) {
        forms.push(on_bytes(text, GLOBAL, "b32", &format!("{text};"), true));
    }
}

fn variables(forms: &mut Vec<Form>) {
    let tables = [
        ("u8", "[8] = {1, 2, 255}"),
        ("s16", "[2][4] = {{-1, 2, -3, 4}, {5, -6, 7, 8}}"),
        ("u32", "[] = {1 << 4, 7 / 2, ~0, 0x10 | 1, 017, 0b101, 3 > 2 ? 5 : 6, -1}"),
        ("f32", "[8] = {0.1, -2.5, 0f7F800000, 1e-3}"),
        ("f64", "[8] = {0.1, 0d4000000000000001, -1e300}"),
    ];
    for (space, (ty, table), generic) in iproduct!(["const", "global"], tables, [false, true]) {
        let (take, at) =
            if generic { (format!("cvta.{space}"), String::new()) } else { ("mov".into(), format!(".{space}")) };
        let body =
            format!(".reg .b64 p; {take}.u64 p, table; mad.wide.u32 p, a, {}, p; ld{at}.{ty} d, [p];", bits(ty) / 8);
        let form = Form::program(format!("ld{at}.{ty} from a .{space} table"), &[ty], &["u32"], body);
        forms.push(form.operand(0, Below(8)).declaring(format!(".{space} .{ty} table{table};")));
    }
    let body = ".reg .b64 p; ld.global.u64 p, [pointer]; ld.u32 d, [p];";
    let declarations = ".global .u32 table[2] = {7, 9}; .global .u64 pointer = generic(table) + 4;";
    forms.push(Form::program("ld through an initialised pointer", &["u32"], &[], body).declaring(declarations));
}

fn atomics(forms: &mut Vec<Form>) {
    let words = ["u32", "s32", "u64", "s64"];
    let mut operations: Vec<_> = iproduct!(["and", "or", "xor", "exch", "cas"], ["b32", "b64"]).collect();
    operations.extend(iproduct!(["min", "max"], words));
    operations.extend(iproduct!(["add"], ["u32", "s32", "u64", "f32", "f64"]));
    operations.extend(iproduct!(["add.noftz"], ["f16", "f16x2", "bf16", "bf16x2"]));
    operations.extend([("inc", "u32"), ("dec", "u32"), ("cas", "b16")]);
    for (place @ (_, at), (op, ty)) in iproduct!(ATOMIC_PLACES, operations) {
        let (start, width) = (address(place), bits(ty));
        let mut push = |opcode: String, work: String| {
            let body = format!("{start} st{at}.b{width} [p], a; {work} ld{at}.b{width} q, [p];");
            forms.push(Form::program(name(&opcode, place), &[ty; 2], &[ty; 3], body).any_nan());
        };
        let (atom, red) = (format!("atom{at}.{op}.{ty}"), format!("red{at}.{op}.{ty}"));
        push(atom.clone(), format!("{atom} d, [p], b{};", if op == "cas" { ", c" } else { "" }));
        if !matches!(op, "cas" | "exch") && !at.is_empty() {
            push(red.clone(), format!("{red} [p], b; mov.b{width} d, 0;"));
        }
    }
    for order in ["relaxed.cta", "acquire.gpu", "release.sys", "acq_rel.gpu"] {
        let atom = format!("atom.{order}.global.add.u32");
        forms.push(on_bytes(&atom, GLOBAL, "u32", &format!("{atom} c, [p+8], c;"), true));
    }
    let wide = ".reg .b128 old, new; mov.b128 old, {a, c}; mov.b128 new, {c, a};";
    for (place @ (_, at), (op, operands)) in iproduct!([GLOBAL, SHARED], [("exch", "new"), ("cas", "old, new")]) {
        let atom = format!("atom{at}.{op}.b128");
        forms.push(on_bytes(&atom, place, "b64", &format!("{wide} {atom} old, [p], {operands};"), true));
    }
    for (op, ty) in [("add", "f32"), ("add.noftz", "f16x2"), ("min.noftz", "f16x2"), ("max.noftz", "bf16x2")] {
        let atom = format!("atom.global.{op}.v2.{ty}");
        let body = format!(
            "st.global.v2.b32 [slot], {{a, c}}; {atom} {{d, q}}, [slot], {{b, e}}; ld.global.v2.b32 {{d, q}}, [slot];"
        );
        forms.push(Form::program(atom, &[ty; 2], &[ty; 4], body).any_nan());
    }
    // The whole block works on one word, with operations whose order does not matter.
    for (op, ty) in [("add", "u32"), ("min", "s32"), ("max", "u64"), ("xor", "b64")] {
        let body = format!(
            ".shared .b64 total; st.shared.b64 [total], 0; bar.sync 0; red.shared.{op}.{ty} [total], a; bar.sync 0; \
             ld.shared.{ty} d, [total];"
        );
        forms.push(Form::program(format!("red.shared.{op}.{ty} by a block"), &[ty], &[ty], body));
    }
}

fn copies(forms: &mut Vec<Form>) {
    let waits = ["cp.async.wait_all;", "cp.async.commit_group; cp.async.wait_group 0;"];
    for ((cache, size), wait) in [("ca", 4), ("ca", 8), ("ca", 16), ("cg", 16)].into_iter().zip(waits.iter().cycle()) {
        for (variant, third, last) in [("", "u32", ""), (" in part", "u32", ", c"), (" or zeros", "pred", ", c")] {
            let copy = format!("cp.async.{cache}.shared.global");
            let work = format!("st.shared.v2.b64 [p], {{b, a}}; {copy} [p], [slot], {size}{last}; {wait}");
            let form = on_bytes(&format!("{copy} {size}{variant}"), SHARED, third, &work, true);
            forms.push(if third == "u32" { form.operand(2, Below(size + 1)) } else { form });
        }
    }
}
