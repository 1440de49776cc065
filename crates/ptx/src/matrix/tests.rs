//! The layouts against the manual's formulas and against each other. `crates/difftest` compares them with a GPU.

use std::collections::HashSet;

use super::*;

fn parse(text: &str) -> Result<Instruction, Refusal> {
    let words: Vec<_> = text.split('.').collect();
    Instruction::parse(words[0], &words[1..])
}

fn product(text: &str) -> Product {
    let Ok(Instruction::Product(product)) = parse(text) else { panic!("{text}: {:?}", parse(text)) };
    product
}

fn tile(text: &str) -> TileTransfer {
    let Ok(Instruction::Tile(tile)) = parse(text) else { panic!("{text}: {:?}", parse(text)) };
    tile
}

/// Every way to pick one word from each list, joined by dots, that is an instruction.
fn accepted(lists: &[&str]) -> Vec<Instruction> {
    let extend = |texts: Vec<String>, list: &&str| {
        texts.iter().flat_map(|text| list.split(' ').map(move |word| format!("{text}.{word}"))).collect()
    };
    lists.iter().fold(vec![String::new()], extend).iter().filter_map(|text| parse(&text[1..]).ok()).collect()
}

const SHAPES: &str = "m8n8k4 m8n8k16 m8n8k32 m8n8k128 m16n8k4 m16n8k8 m16n8k16 m16n8k32 m16n8k64 m16n8k128 m16n8k256 \
                      m16n16k8 m16n16k16 m8n32k16 m32n8k16";
const SUMS: &str = "f16 f32 f64 s32";

fn products() -> HashSet<Product> {
    let factors = "f16.f16 bf16.bf16 tf32.tf32 f64.f64 e4m3.e5m2 s8.s8 u4.u4 b1.b1.xor.popc";
    let start = "mma.sync.aligned wmma.mma.sync.aligned";
    let all = [
        accepted(&[start, SHAPES, "row col", "row col", SUMS, factors, SUMS]),
        accepted(&["wmma.mma.sync.aligned.row.col", SHAPES, SUMS, SUMS]),
    ];
    let unwrap = |instruction| if let Instruction::Product(product) = instruction { product } else { unreachable!() };
    all.concat().into_iter().map(unwrap).collect()
}

fn places(fragment: &Fragment) -> impl Iterator<Item = (u32, u32)> + use<> {
    (0..fragment.elements()).flat_map(|index| (0..LANES).map(move |lane| (lane, index)))
}

/// `formula` takes the manual's `groupID`, `threadID_in_group` and `i`, and gives a row and a column.
fn assert_layout(fragment: &Fragment, registers: u32, formula: impl Fn(u32, u32, u32) -> (u32, u32)) {
    assert_eq!(fragment.registers(), registers);
    for (lane, index) in places(fragment) {
        let Cell { row, column, .. } = fragment.cell(lane, index);
        assert_eq!((row, column), formula(lane / 4, lane % 4, index), "element {index} of lane {lane}");
    }
}

#[test]
fn mma_has_the_manuals_layouts() {
    let half = product("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32");
    assert_layout(&half.a(), 4, |group, thread, i| (group + i / 2 % 2 * 8, thread * 2 + i % 2 + i / 4 * 8));
    assert_layout(&half.b(), 2, |group, thread, i| (thread * 2 + i % 2 + i / 2 * 8, group));
    assert_layout(&half.d(), 4, |group, thread, i| (group + i / 2 * 8, thread * 2 + i % 2));
    let byte = product("mma.sync.aligned.m16n8k32.row.col.satfinite.s32.u8.s8.s32");
    assert_layout(&byte.a(), 4, |group, thread, i| (group + i / 4 % 2 * 8, thread * 4 + i % 4 + i / 8 * 16));
    assert_layout(&byte.b(), 2, |group, thread, i| (thread * 4 + i % 4 + i / 4 * 16, group));
    let single = product("mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32");
    assert_layout(&single.a(), 4, |group, thread, i| (group + i % 2 * 8, thread + i / 2 * 4));
    assert_layout(&single.b(), 2, |group, thread, i| (thread + i * 4, group));
}

#[test]
fn wmma_has_the_layouts_of_an_h100() {
    let square = product("wmma.mma.sync.aligned.row.row.m16n16k16.f32.f32");
    assert_layout(&square.a(), 8, |group, thread, i| (group + i / 2 % 2 * 8, thread * 2 + i % 2 + i / 4 % 2 * 8));
    assert_layout(&square.b(), 8, |group, thread, i| (thread * 2 + i % 2 + i / 2 % 2 * 8, group + i / 4 % 2 * 8));
    assert_layout(&square.d(), 8, |group, thread, i| (group + i / 2 % 2 * 8, thread * 2 + i % 2 + i / 4 * 8));
    let wide = product("wmma.mma.sync.aligned.col.row.m8n32k16.f16.f16");
    assert_layout(&wide.a(), 8, |group, thread, i| (group, thread * 2 + i % 2 + i / 2 % 2 * 8));
    assert_layout(&wide.b(), 8, |group, thread, i| {
        (thread * 2 + i % 2 + i / 4 % 2 * 8, group + i / 2 % 2 * 8 + i / 8 * 16)
    });
    assert_layout(&wide.d(), 4, |group, thread, i| (thread * 2 + i % 2, group + i / 2 * 8));
    let tall = product("wmma.mma.sync.aligned.row.col.m32n8k16.s32.s8.s8.s32");
    assert_layout(&tall.a(), 4, |group, thread, i| (group + i / 4 * 8, thread * 4 + i % 4));
    assert_layout(&tall.d(), 8, |group, thread, i| (group + i / 2 * 8, thread * 2 + i % 2));
}

#[test]
fn every_fragment_holds_each_cell_once() {
    let products = products();
    // 37 of `mma` and 22 of `wmma`.
    assert_eq!(products.len(), 59);
    for product in products {
        let matrices = if matches!(product.layout, product::Layout::FourProducts(..)) { 4 } else { 1 };
        let sum = Role::Accumulator;
        for (fragment, role) in [(product.a(), Role::A), (product.b(), Role::B), (product.c(), sum), (product.d(), sum)]
        {
            let ((rows, columns), distinct) = (product.shape.extent(role), fragment.distinct_elements());
            assert_eq!(distinct * LANES, matrices * rows * columns, "{product:?}");
            for (lane, index) in places(&fragment) {
                let cell = fragment.cell(lane, index);
                assert!(cell.matrix < matrices && cell.row < rows && cell.column < columns, "{product:?}");
                assert_eq!(fragment.holder(cell), (lane, index % distinct), "{product:?}");
            }
        }
    }
}

/// The function's value, worked out as compiled code would.
fn compiled(function: LaneFunction, lane: u32) -> u32 {
    let term = |Field { from, mask, to }| (lane >> from & mask) << to;
    let value = function.fields().into_iter().map(term).fold(function.constant, |all, term| all | term);
    assert_eq!(value, function.at(lane));
    value
}

fn fetch(fragment: &Fragment, source: Source, lane: u32) -> Cell {
    fragment.cell(compiled(source.lane, lane), compiled(source.index, lane))
}

#[test]
fn the_sources_of_a_product_are_its_row_and_its_column() {
    for product in products() {
        let (a, b, c, d) = (product.a(), product.b(), product.c(), product.d());
        let needs_selects = matches!(product.layout, product::Layout::FourProducts(..));
        for index in 0..d.elements() {
            let (addend, factors) = (product.addend(index), product.factors(index).collect::<Vec<_>>());
            assert!(needs_selects || addend.lane.is_own_lane() && addend.index.uniform() == Some(index));
            assert!(needs_selects || factors.as_flattened().iter().all(|source| source.index.uniform().is_some()));
            for lane in 0..LANES {
                let cell = d.cell(lane, index);
                assert_eq!(fetch(&c, addend, lane), cell, "{product:?}");
                for (k, &[from_a, from_b]) in (0..).zip(&factors) {
                    assert_eq!(fetch(&a, from_a, lane), Cell { column: k, ..cell }, "{product:?}");
                    assert_eq!(fetch(&b, from_b, lane), Cell { row: k, ..cell }, "{product:?}");
                }
            }
        }
    }
}

#[test]
fn a_tile_with_the_default_stride_fills_its_memory() {
    let types = "f16 bf16 tf32 f32 f64 s8 u8 s4 u4 b1 s32";
    let all = accepted(&["wmma", "load.a load.b load.c store.d", "sync.aligned", "row col", SHAPES, types]);
    // As many as `ptxas` takes.
    assert_eq!(all.len(), 114);
    for instruction in all {
        let Instruction::Tile(tile) = instruction else { unreachable!() };
        let fragment = tile.fragment();
        let offset = |lane, index| {
            let [line, offset] = tile.position(index);
            compiled(line, lane) * tile.default_stride() + compiled(offset, lane)
        };
        let offsets: HashSet<_> = places(&fragment).map(|(lane, index)| offset(lane, index)).collect();
        assert_eq!(offsets, (0..LANES * fragment.distinct_elements()).collect(), "{tile:?}");
        let follows = |(lane, index)| fragment.slot(index).1 == 0 || offset(lane, index) == offset(lane, index - 1) + 1;
        assert_eq!(places(&fragment).all(follows), tile.moves_whole_registers(), "{tile:?}");
    }
    let by_columns = tile("wmma.load.a.sync.aligned.col.m32n8k16.shared.f16");
    assert_eq!((by_columns.space, by_columns.default_stride()), (crate::Space::Shared, 32));
    assert_eq!(by_columns.position(3).map(|function| function.at(6)), [5, 9]);
}

#[test]
fn rows_are_read_from_the_lanes_that_give_their_addresses() {
    let position = |text, lane, index| match parse(text) {
        Ok(Instruction::Rows(rows)) => rows.position(index).map(|function| compiled(function, lane)),
        other => panic!("{other:?}"),
    };
    assert_eq!(position("ldmatrix.sync.aligned.m8n8.x4.shared.b16", 6, 5), [16 + 1, 5]);
    assert_eq!(position("stmatrix.sync.aligned.x4.trans.m8n8.b16", 6, 5), [16 + 5, 1]);
}

#[test]
fn a_transpose_exchanges_rows_and_columns() {
    assert_eq!(parse("movmatrix.sync.aligned.m8n8.trans.b16"), Ok(Instruction::Transpose(Transpose)));
    let fragment = Transpose.fragment();
    for (lane, index) in places(&fragment) {
        let (to, from) = (fragment.cell(lane, index), fetch(&fragment, Transpose.source(index), lane));
        assert_eq!((from.row, from.column), (to.column, to.row));
    }
}

#[test]
fn what_is_not_understood_is_refused_by_name() {
    for (text, name) in [
        ("mma.sp.sync.aligned.m16n8k32.row.col.f32.f16.f16.f32", "sparse"),
        ("mma.sync.aligned.m16n8k32.row.col.kind::f8f6f4.f32.e2m1.e2m1.f32", "`.kind::f8f6f4`"),
        ("mma.sync.aligned.m16n8k64.row.col.f32.f16.f16.f32", "shape and types"),
        ("mma.sync.aligned.m16n8k16.row.col.f32.f16.bf16.f32", "shape and types"),
        ("mma.sync.aligned.m16n8k16.row.col.rz.f32.f16.f16.f32", "`.rz`"),
        ("wmma.mma.sync.row.col.m16n16k16.f32.f32.satfinite", "`.satfinite`"),
        ("wmma.load.a.sync.aligned.row.m0n0k0.f16", "shape and type"),
        ("ldmatrix.sync.aligned.m16n16.x1.trans.shared.b8", "`.m16n16`"),
        ("wgmma.fence.sync.aligned", "matrix instruction"),
    ] {
        let Err(Refusal::Unsupported(what)) = parse(text) else { panic!("{text}: {:?}", parse(text)) };
        assert!(what.contains(name) && what.contains(text), "{what}");
    }
}

#[test]
fn a_missing_modifier_is_named() {
    for (text, missing) in [
        ("mma.sync.m16n8k8.row.col.f32.f16.f16.f32", "`.sync.aligned`"),
        ("mma.sync.aligned.m16n8k8.col.col.f32.f16.f16.f32", "`.row.col`"),
        ("mma.sync.aligned.m16n8k8.row.col.f32.f32", "the types"),
        ("mma.sync.aligned.m8n8k128.row.col.s32.b1.b1.s32.xor", "`.and.popc`"),
        ("wmma.load.b.sync.aligned.row.m8n8k32.s4", "`.col`"),
        ("ldmatrix.sync.aligned.m8n8.b16", "one of `.x1`"),
        ("movmatrix.sync.aligned.m8n8.b16", "`.trans`"),
    ] {
        let Err(Refusal::Invalid(message)) = parse(text) else { panic!("{text}: {:?}", parse(text)) };
        assert!(message.starts_with(&format!("`{text}` needs {missing}")), "{message}");
    }
}
