//! Lays a product on one of the device's cooperative matrices.
//!
//! A product stays the same if its rows, its columns or its terms are numbered differently. So each bit of the device's
//! row, column and term is given to the bit of PTX's that the same lanes hold, and on NVIDIA's GPUs no element moves.

use std::cmp::Reverse;

use cuvee_ptx::matrix::{Arithmetic, Bit, Element, Fragment, LANE_BITS, Product};
use rustc_hash::FxHashMap;

use crate::CooperativeMatrix;

/// An operand, as an index into A, B and C, and the direction in it.
type Direction = (usize, fn(u32) -> Bit);

/// The two operands that share each of `m`, `n` and `k`.
const AXES: [[Direction; 2]; 3] =
    [[(0, Bit::Row), (2, Bit::Row)], [(1, Bit::Column), (2, Bit::Column)], [(0, Bit::Column), (1, Bit::Row)]];
const K: usize = 2;
/// The multiplications that a matrix unit does in about the time of one instruction.
const WORK_OF_AN_INSTRUCTION: u32 = 512;

pub struct Plan {
    /// An index into the target's matrices.
    pub kind: u8,
    /// Whether the device computes the transpose, from B and A.
    pub transposed: bool,
    /// A, B and C as the device wants them, in PTX's rows and columns. The registers are those of one tile after
    /// another: A's along `m` first, B's along `n`, and C's along `m`.
    pub fragments: [Fragment; 3],
    /// How many of the device's products there are along `m`, `n` and `k`.
    pub tiles: [usize; 3],
    cost: u32,
}

pub struct Plans {
    pub single: Plan,
    /// For two products with the same A, side by side, if that is cheaper than each alone.
    pub pair: Option<Plan>,
}

pub struct Planner<'t> {
    kinds: &'t [CooperativeMatrix],
    known: FxHashMap<Product, Option<Plans>>,
}

impl<'t> Planner<'t> {
    pub fn new(kinds: &'t [CooperativeMatrix]) -> Self {
        Self { kinds, known: FxHashMap::default() }
    }

    pub fn plans(&mut self, product: Product) -> Option<&Plans> {
        self.known.entry(product).or_insert_with(|| plans(self.kinds, product)).as_ref()
    }

    pub fn gains_nothing_by_waiting(&mut self, product: Product) -> bool {
        self.plans(product).is_some_and(|plans| plans.pair.is_none())
    }
}

/// A fragment of B or C, followed by that of a second matrix to its right.
pub fn side_by_side(fragment: &Fragment) -> Fragment {
    let mut bits = fragment.bits.clone();
    bits.push(Bit::Column(bits_along(fragment, Bit::Column)));
    Fragment { element: fragment.element, bits }
}

fn plans(kinds: &[CooperativeMatrix], product: Product) -> Option<Plans> {
    let [a, b, mut c] = [product.a(), product.b(), product.c()];
    let is_one_product = !a.bits.contains(&Bit::Matrix(0));
    if !is_one_product
        || !matches!(product.arithmetic, Arithmetic::Float | Arithmetic::Wrapping | Arithmetic::Saturating)
    {
        return None;
    }
    if c.element != product.d().element {
        c.element = Element::F32;
    }
    let cheapest = |wanted: [Fragment; 3]| {
        let ways = (0..).zip(kinds).flat_map(|kind| [(kind, false), (kind, true)]);
        ways.filter_map(|(kind, transposed)| plan(kind, transposed, &wanted)).min_by_key(|plan| plan.cost)
    };
    let pair = cheapest([a.clone(), side_by_side(&b), side_by_side(&c)]);
    let single = cheapest([a, b, c])?;
    let products = |plan: &Plan| plan.tiles.iter().product::<usize>();
    let pair = pair.filter(|pair| pair.cost < 2 * single.cost && products(pair) < 2 * products(&single));
    Some(Plans { single, pair })
}

/// Whether every value of one type is a value of the other.
fn fits(from: Element, to: Element) -> bool {
    use Element::{E4m3, E5m2, F16, S4, S8, U4, U8};
    from == to || matches!((from, to), (E4m3 | E5m2, F16) | (U4, U8 | S8) | (S4, S8))
}

fn plan((kind, device): (u8, &CooperativeMatrix), transposed: bool, wanted: &[Fragment; 3]) -> Option<Plan> {
    let mut offered = device.fragments.clone();
    if transposed {
        offered.swap(0, 1);
        for bit in offered.iter_mut().flat_map(|fragment| &mut fragment.bits) {
            *bit = match *bit {
                Bit::Row(place) => Bit::Column(place),
                Bit::Column(place) => Bit::Row(place),
                other => other,
            };
        }
    }
    let sums = [wanted[2].element, offered[2].element];
    let sums_fit = sums[0] == sums[1] || sums == [Element::F16, Element::F32];
    if !sums_fit || !(0..2).all(|factor| fits(wanted[factor].element, offered[factor].element)) {
        return None;
    }

    let (mut fragments, mut tiles) = (offered.clone(), [1; 3]);
    for (axis, directions) in AXES.into_iter().enumerate() {
        let (partners, left_over) = match_bits(directions, &offered, wanted);
        // Rows and columns that PTX's product lacks may hold anything, but terms that it lacks must be zeros.
        let padding = |place| if axis == K { Bit::Matrix(place) } else { Bit::Repeat };
        for (operand, along) in directions {
            for (place, partner) in (0..).zip(&partners) {
                fragments[operand].bits[position(&offered[operand], along(place))] =
                    partner.map_or(padding(place), along);
            }
            fragments[operand].bits.extend(left_over.iter().map(|&place| along(place)));
        }
        tiles[axis] = 1 << left_over.len();
    }

    // PTX's sums in `f16` are rounded once, unless the factors have eight bits.
    if sums[1] == Element::F16 && tiles[K] > 1 && wanted[0].element == Element::F16 {
        return None;
    }

    let moved = |(from, to): (&Fragment, &Fragment)| {
        let stays = from.element == to.element && from.bits[..LANE_BITS] == to.bits[..LANE_BITS];
        if stays { 0 } else { 2 * to.registers() }
    };
    let cuvee_ptx::matrix::Shape { m, n, k } = device.form.shape;
    let multiplying = tiles.iter().product::<usize>() as u32 * (1 + m * n * k / WORK_OF_AN_INSTRUCTION);
    let cost = multiplying + wanted.iter().zip(&fragments).map(moved).sum::<u32>();
    Some(Plan { kind, transposed, fragments, tiles, cost })
}

fn bits_along(fragment: &Fragment, along: fn(u32) -> Bit) -> u32 {
    (0..).take_while(|&place| fragment.bits.contains(&along(place))).count() as u32
}

fn position(fragment: &Fragment, bit: Bit) -> usize {
    fragment.bits.iter().position(|&other| other == bit).expect("operands that share an axis have all its bits")
}

/// Along one axis: PTX's bit for each of the device's, and those of PTX's that get no partner.
fn match_bits(
    directions: [Direction; 2],
    offered: &[Fragment; 3],
    wanted: &[Fragment; 3],
) -> (Vec<Option<u32>>, Vec<u32>) {
    let [ours, theirs] = [offered, wanted].map(|it| bits_along(&it[directions[0].0], directions[0].1));
    // To exchange whole registers costs nothing, so all bits that choose a register are alike.
    let agreement = |&(our, their): &(u32, u32)| {
        let agrees = |&(operand, along): &Direction| {
            let register = LANE_BITS + offered[operand].element.per_register().ilog2() as usize;
            position(&offered[operand], along(our)).min(register)
                == position(&wanted[operand], along(their)).min(register)
        };
        Reverse(directions.iter().filter(|direction| agrees(direction)).count())
    };
    let mut pairs: Vec<_> = (0..ours).flat_map(|our| (0..theirs).map(move |their| (our, their))).collect();
    pairs.sort_by_key(agreement);
    let (mut partners, mut left_over) = (vec![None; ours as usize], (0..theirs).collect::<Vec<_>>());
    for (our, their) in pairs {
        if partners[our as usize].is_none() && left_over.contains(&their) {
            partners[our as usize] = Some(their);
            left_over.retain(|&other| other != their);
        }
    }
    (partners, left_over)
}
