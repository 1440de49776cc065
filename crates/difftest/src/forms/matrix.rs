//! Matrix instructions. Their operands are wider than a case, so a thread takes register `n` of a fragment from the
//! thread `n` warps further on in its block. Where a result has more than 16 bytes, odd warps report its second half.
//!
//! Each product of floats is two forms. On small whole numbers it is exact, and must give NVIDIA's recorded answers. On
//! any numbers it must be within [`Product::error_bound`].

use cuvee_ptx::matrix::{Arithmetic, Direction, Element, Fragment, Instruction, Product, TileTransfer};
use itertools::iproduct;

use crate::cases::BLOCK_THREADS;
use crate::elements::Elements;
use crate::float::Type;
use crate::form::{Form, Rule};
use crate::operands::Domain;

/// The bytes of a block's operands.
const AREA: usize = BLOCK_THREADS * 32;
const ORDERS: [&str; 4] = ["row.col", "col.row", "row.row", "col.col"];
const WMMA_K16: [&str; 3] = ["m16n16k16", "m8n32k16", "m32n8k16"];
const SATURATIONS: [&str; 2] = ["", ".satfinite"];
const ROUNDINGS: [&str; 5] = ["", ".rn", ".rz", ".rm", ".rp"];
/// A state space, and the qualifier that reaches it. With none, the address is generic.
const PLACES: [(&str, &str); 4] = [("global", ".global"), ("shared", ".shared"), ("global", ""), ("shared", "")];

pub fn add(forms: &mut Vec<Form>) {
    forms.extend(mma_names().into_iter().chain(wmma_names()).flat_map(|name| products(&name)));
    tiles(forms);
    rows(forms);
    forms.push(Form::new("movmatrix.sync.aligned.m8n8.trans.b16", "b32", &["b32"]));
}

fn mma_names() -> Vec<String> {
    let mut names = Vec::new();
    for (orders, (d, c)) in iproduct!(ORDERS, [("f16", "f16"), ("f32", "f16"), ("f32", "f32")]) {
        names.push(format!("m8n8k4.{orders}.{d}.f16.f16.{c}"));
    }
    let mut family = |shapes: &[&str], factors: &[&str], sums: &[&str], options: &[&str]| {
        for (shape, a, b, sum, option) in iproduct!(shapes, factors, factors, sums, options) {
            names.push(format!("{shape}.row.col.{sum}.{a}.{b}.{sum}{option}"));
        }
    };
    family(&["m16n8k8", "m16n8k16"], &["f16"], &["f16", "f32"], &[""]);
    family(&["m16n8k8", "m16n8k16"], &["bf16"], &["f32"], &[""]);
    family(&["m16n8k4", "m16n8k8"], &["tf32"], &["f32"], &[""]);
    family(&["m16n8k16", "m16n8k32"], &["e4m3", "e5m2"], &["f16", "f32"], &[""]);
    family(&["m8n8k4", "m16n8k4", "m16n8k8", "m16n8k16"], &["f64"], &["f64"], &ROUNDINGS);
    family(&["m8n8k16", "m16n8k16", "m16n8k32"], &["u8", "s8"], &["s32"], &SATURATIONS);
    family(&["m8n8k32", "m16n8k32", "m16n8k64"], &["u4", "s4"], &["s32"], &SATURATIONS);
    family(&["m8n8k128", "m16n8k128", "m16n8k256"], &["b1"], &["s32"], &[".and.popc", ".xor.popc"]);
    names.iter().map(|name| format!("mma.sync.aligned.{name}")).collect()
}

fn wmma_names() -> Vec<String> {
    let mut any_order = Vec::new();
    any_order
        .extend(iproduct!(WMMA_K16, ["f16", "f32"], ["f16", "f32"]).map(|(shape, d, c)| format!("{shape}.{d}.{c}")));
    any_order.extend(WMMA_K16.map(|shape| format!("{shape}.f32.bf16.bf16.f32")));
    any_order.push("m16n16k8.f32.tf32.tf32.f32".into());
    any_order.extend(ROUNDINGS.map(|rounding| format!("m8n8k4{rounding}.f64.f64.f64.f64")));
    for (shape, ty, option) in iproduct!(WMMA_K16, ["u8", "s8"], SATURATIONS) {
        any_order.push(format!("{shape}.s32.{ty}.{ty}.s32{option}"));
    }
    // The orders change nothing in a product, so the forms take them in turn.
    let ordered = any_order.iter().zip(ORDERS.iter().cycle());
    let mut names: Vec<_> = ordered.map(|(name, orders)| format!("wmma.mma.sync.aligned.{orders}.{name}")).collect();
    for (ty, option) in iproduct!(["u4", "s4"], SATURATIONS) {
        names.push(format!("wmma.mma.sync.aligned.row.col.m8n8k32.s32.{ty}.{ty}.s32{option}"));
    }
    names.extend(["and", "xor"].map(|op| format!("wmma.mma.{op}.popc.sync.aligned.row.col.m8n8k128.s32.b1.b1.s32")));
    names
}

fn parse(name: &str) -> Instruction {
    let words: Vec<_> = name.split('.').collect();
    Instruction::parse(words[0], &words[1..]).expect("each form is a matrix instruction")
}

fn products(name: &str) -> Vec<Form> {
    let Instruction::Product(product) = parse(name) else { unreachable!("{name} is a product") };
    let [a, b, c] = [product.a(), product.b(), product.c()].map(|fragment| fragment.element);
    // Tiny numbers in both A and B would leave no trace in the sum.
    let any =
        [(a, true), (b, false), (c, true)].map(|(element, tiny)| Domain::Elements(Elements::Any { element, tiny }));
    let small = [a, b, c].map(|element| Domain::Elements(Elements::Small(element)));
    let output = if product.d().element == Element::F64 { "f64" } else { "b64" };
    let form =
        |title: &str, domains: &[Domain]| form(format!("{name}{title}"), output, domains, &product_body(name, product));
    match product.arithmetic {
        Arithmetic::Float => vec![form(" on whole numbers", &small), form("", &any).rule(Rule::Product(product))],
        Arithmetic::Double(_) => vec![form("", &any).any_nan()],
        _ => vec![form("", &[Domain::Bits, Domain::Bits, Domain::Any("s32")])],
    }
}

fn product_body(name: &str, product: Product) -> String {
    let fragments = [("md", product.d()), ("ma", product.a()), ("mb", product.b()), ("mc", product.c())];
    let loads: String = (0..).zip(&fragments[1..]).map(|(at, (name, fragment))| gather(name, fragment, at)).collect();
    let operands = fragments.each_ref().map(|(name, fragment)| vector(name, fragment)).join(", ");
    format!("{loads} {} {name} {operands}; {}", declare("md", &product.d()), report("md", &product.d()))
}

fn tiles(forms: &mut Vec<Form>) {
    let mut turn = 0;
    let mut family = |shapes: &[&str], factors: &[&str], sums: &[&str]| {
        let matrices = iproduct!(["load.a", "load.b"], factors).chain(iproduct!(["load.c", "store.d"], sums));
        for ((matrix, ty), shape, order) in iproduct!(matrices, shapes, ["row", "col"]) {
            if ["u4", "s4", "b1"].contains(ty) && (matrix == "load.a") != (order == "row") {
                continue;
            }
            // Each layout is tried with and without a stride. The forms take the places in turn.
            turn += 1;
            for padded in [false, true] {
                let place = PLACES[(turn + turn / PLACES.len() + usize::from(padded)) % PLACES.len()];
                forms.push(tile(&format!("wmma.{matrix}.sync.aligned.{order}.{shape}{}.{ty}", place.1), place, padded));
            }
        }
    };
    family(&WMMA_K16, &["f16", "bf16", "u8", "s8"], &["f16", "f32", "s32"]);
    family(&["m16n16k8"], &["tf32"], &["f32"]);
    family(&["m8n8k4"], &["f64"], &["f64"]);
    family(&["m8n8k32"], &["u4", "s4"], &["s32"]);
    family(&["m8n8k128"], &["b1"], &["s32"]);
}

fn tile(opcode: &str, place @ (space, qualifier): (&str, &str), padded: bool) -> Form {
    let Instruction::Tile(tile) = parse(opcode) else { unreachable!("{opcode} moves a tile") };
    let (fragment, (stride, bytes)) = (tile.fragment(), stride_and_size(tile, padded));
    let (start, registers) = (area(place), vector("m", &fragment));
    let set_stride = if padded { format!("mov.u32 flag, {stride}; ") } else { String::new() };
    let stride = if padded { ", flag" } else { "" };
    let body = match tile.direction {
        Direction::Load => format!(
            "{start} {} shr.u32 flag, thread, 5; mad.wide.u32 p, flag, 256, p; \
             {set_stride}{opcode} {registers}, [p]{stride}; {}",
            declare("m", &fragment),
            report("m", &fragment)
        ),
        // Two warps share 2 KiB. One stores, and both report 1 KiB of the tile. Odd blocks report its second.
        Direction::Store => format!(
            "{} {start} shr.u32 flag, thread, 6; mad.wide.u32 p, flag, 2048, p; \
             @odd bra stored; {set_stride}{opcode} [p], {registers}{stride}; stored: bar.sync 0; \
             and.b32 other, thread, 63; mov.u32 flag, %ctaid.x; mad.lo.u32 other, flag, 64, other; \
             and.b32 other, other, {}; mad.wide.u32 p, other, 16, p; ld{qualifier}.v2.b64 {{d, q}}, [p];",
            gather("m", &fragment, 0),
            bytes.next_power_of_two() / 16 - 1
        ),
    };
    let generic = if qualifier.is_empty() { format!(" to {space}") } else { String::new() };
    form(format!("{opcode}{generic}{}", if padded { " with a stride" } else { "" }), "b64", &[Domain::Bits; 4], &body)
}

/// The stride in elements, and the tile's size in bytes. A stride that is given keeps each line aligned to 32 bytes.
fn stride_and_size(tile: TileTransfer, padded: bool) -> (u32, u32) {
    let (fragment, tight) = (tile.fragment(), tile.default_stride());
    let (bits, lines) = (fragment.element.bits(), fragment.distinct_elements() * 32 / tight);
    let stride = if padded { (tight + 1).next_multiple_of(256 / bits) } else { tight };
    (stride, lines * stride * bits / 8)
}

fn rows(forms: &mut Vec<Form>) {
    for (op, count, transposed, qualifier) in iproduct!(["ld", "st"], [1, 2, 4], ["", ".trans"], [".shared", ""]) {
        let opcode = format!("{op}matrix.sync.aligned.m8n8.x{count}{transposed}{qualifier}.b16");
        let Instruction::Rows(rows) = parse(&opcode) else { unreachable!("{opcode} moves rows") };
        let (fragment, start) = (rows.fragment(), area(("shared", qualifier)));
        let registers = vector("m", &fragment);
        // Each thread gives a row of its own, and they are scattered. Compilers keep shared addresses in 32 bits.
        let choose = ".reg .b64 row; mad.lo.u32 other, thread, 37, 5; and.b32 other, other, 255; \
                      mad.wide.u32 row, other, 16, p; cvt.u32.u64 other, row;";
        let address = if qualifier.is_empty() { "[row+16]" } else { "[other+16]" };
        let body = match rows.direction {
            Direction::Load => format!(
                "{start} {choose} {} {opcode} {registers}, {address}; {}",
                declare("m", &fragment),
                report("m", &fragment)
            ),
            Direction::Store => format!(
                "{} {start} {choose} {opcode} {address}, {registers}; bar.sync 0; \
                 mad.wide.u32 p, thread, 16, p; ld{qualifier}.v2.b64 {{d, q}}, [p+16];",
                gather("m", &fragment, 0)
            ),
        };
        forms.push(form(opcode, "b64", &[Domain::Bits; 4], &body));
    }
}

/// The body may use `block`, the address of its block's operands; `odd`, for its warp; and `other`, as it likes.
fn form(name: String, output: Type, domains: &[Domain], body: &str) -> Form {
    let body = format!(
        ".reg .b64 block; .reg .b32 other; .reg .pred odd; mad.wide.s32 block, thread, -32, slot; \
         and.b32 other, thread, 32; setp.ne.u32 odd, other, 0; {body}"
    );
    let form = Form::program(name, &[output; 2], &["b64"; 4][..domains.len()], body);
    domains.iter().enumerate().fold(form, |form, (position, &domain)| form.operand(position, domain))
}

/// Points `p` at the block's operands or at a copy of them, and waits for the whole block.
fn area((space, qualifier): (&str, &str)) -> String {
    let fill = match space {
        "global" => "mov.u64 p, block;".into(),
        _ => format!(
            ".shared .align 256 .b8 copy[{AREA}]; mov.u64 p, copy; mad.wide.u32 p, thread, 32, p; \
             st.shared.v2.b64 [p], {{a, b}}; st.shared.v2.b64 [p+16], {{c, e}}; mov.u64 p, copy;"
        ),
    };
    let generic = if qualifier.is_empty() { format!("cvta.{space}.u64 p, p;") } else { String::new() };
    format!(".reg .b64 p; {fill} {generic} bar.sync 0;")
}

fn width(fragment: &Fragment) -> u32 {
    fragment.element.register().bits()
}

fn declare(name: &str, fragment: &Fragment) -> String {
    format!(".reg .b{} {name}<{}>;", width(fragment), fragment.registers())
}

fn vector(name: &str, fragment: &Fragment) -> String {
    let registers: Vec<_> = (0..fragment.registers()).map(|number| format!("{name}{number}")).collect();
    format!("{{{}}}", registers.join(", "))
}

/// Declares a fragment, and fills it from the operands at `position`. Registers that repeat others are true copies.
fn gather(name: &str, fragment: &Fragment, position: u32) -> String {
    let distinct = fragment.distinct_elements() / fragment.element.per_register();
    let load = |number| {
        format!(
            "add.u32 other, thread, {}; and.b32 other, other, {}; mad.wide.u32 {name}_at, other, 32, block; \
             ld.global.b{} {name}{number}, [{name}_at+{}]; ",
            number % distinct * 32,
            BLOCK_THREADS - 1,
            width(fragment),
            position * 8
        )
    };
    let loads: String = (0..fragment.registers()).map(load).collect();
    format!("{} .reg .b64 {name}_at; {loads}", declare(name, fragment))
}

/// Puts a fragment, or half of it, in `d` and `q`. A short one is repeated.
fn report(name: &str, fragment: &Fragment) -> String {
    let (width, count) = (width(fragment), fragment.registers());
    let reported = 128 / width;
    let register = |number: u32| format!("{name}{}", number % count);
    let choose = |number| format!("selp.b{width} {0}, {1}, {0}, odd; ", register(number), register(number + reported));
    let choices: String = (0..reported).filter(|_| count > reported).map(choose).collect();
    let [first, second, third, fourth] = [0, 1, 2, 3].map(register);
    match width {
        64 => format!("{choices} mov.b64 d, {first}; mov.b64 q, {second};"),
        _ => format!("{choices} mov.b64 d, {{{first}, {second}}}; mov.b64 q, {{{third}, {fourth}}};"),
    }
}
