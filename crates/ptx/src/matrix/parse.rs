//! From an opcode and its modifiers to a form. Modifiers come in any order, but orders and types keep theirs.

use super::Element::{self, B1, B16, Bf16, E4m3, E5m2, F16, F32, F64, S4, S8, S32, Tf32, U4, U8};
use super::product::Layout;
use super::{Arithmetic, Direction, Instruction, Order, Product, Role, RowTransfer, Shape, TileTransfer, Transpose};
use crate::Space;
use crate::types::Rounding;

/// Why an instruction has no form.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Refusal {
    /// It is not PTX. This holds a whole sentence.
    #[error("{0}")]
    Invalid(String),
    /// It may be PTX, such as a sparse product or one for a later GPU. This names what is not understood.
    #[error("{0} is not supported")]
    Unsupported(String),
}

type Result<T> = std::result::Result<T, Refusal>;

/// The types that A and B may have, the types that C and D may then have, and the shapes.
type Family = (&'static [Element], &'static [Element], &'static [Shape]);

const fn shape(m: u32, n: u32, k: u32) -> Shape {
    Shape { m, n, k }
}

const M8N8K4: Shape = shape(8, 8, 4);

const MMA: [Family; 8] = [
    (&[F16], &[F16, F32], &[M8N8K4, shape(16, 8, 8), shape(16, 8, 16)]),
    (&[Bf16], &[F32], &[shape(16, 8, 8), shape(16, 8, 16)]),
    (&[Tf32], &[F32], &[shape(16, 8, 4), shape(16, 8, 8)]),
    (&[F64], &[F64], &[M8N8K4, shape(16, 8, 4), shape(16, 8, 8), shape(16, 8, 16)]),
    (&[E4m3, E5m2], &[F16, F32], &[shape(16, 8, 16), shape(16, 8, 32)]),
    (&[U8, S8], &[S32], &[shape(8, 8, 16), shape(16, 8, 16), shape(16, 8, 32)]),
    (&[U4, S4], &[S32], &[shape(8, 8, 32), shape(16, 8, 32), shape(16, 8, 64)]),
    (&[B1], &[S32], &[shape(8, 8, 128), shape(16, 8, 128), shape(16, 8, 256)]),
];

const WMMA_K16: &[Shape] = &[shape(16, 16, 16), shape(8, 32, 16), shape(32, 8, 16)];

const WMMA: [Family; 7] = [
    (&[F16], &[F16, F32], WMMA_K16),
    (&[Bf16], &[F32], WMMA_K16),
    (&[Tf32], &[F32], &[shape(16, 16, 8)]),
    (&[F64], &[F64], &[M8N8K4]),
    (&[U8, S8], &[S32], WMMA_K16),
    (&[U4, S4], &[S32], &[shape(8, 8, 32)]),
    (&[B1], &[S32], &[shape(8, 8, 128)]),
];

impl Instruction {
    /// `modifiers` have no dots. The `load` of `wmma.load` is one of them.
    pub fn parse(opcode: &str, modifiers: &[&str]) -> Result<Self> {
        let mut parser = Parser { opcode, written: modifiers, left: modifiers.to_vec() };
        // Before PTX 6.3, `wmma` was aligned without saying so.
        let is_complete = parser.flag("sync") & (parser.flag("aligned") || opcode == "wmma");
        let instruction = match opcode {
            "mma" => parser.product(false),
            "wmma" if parser.flag("mma") => parser.product(true),
            "wmma" => parser.tile(),
            "ldmatrix" => parser.rows(Direction::Load),
            "stmatrix" => parser.rows(Direction::Store),
            "movmatrix" => parser.transpose(),
            _ => Err(parser.unsupported("matrix instruction")),
        }?;
        if is_complete { Ok(instruction) } else { Err(parser.needs("`.sync.aligned`")) }
    }
}

struct Parser<'a> {
    opcode: &'a str,
    written: &'a [&'a str],
    /// The modifiers not yet taken.
    left: Vec<&'a str>,
}

/// Each of these takes all the modifiers that it knows, and refuses any other, before it complains of a missing one. A
/// later form may lack what an earlier one needs.
impl Parser<'_> {
    fn product(&mut self, is_wmma: bool) -> Result<Instruction> {
        let (shape, orders, types) =
            (self.take(parse_shape), self.take_all(parse_order), self.take_all(Element::from_name));
        let arithmetic = self.arithmetic(types.get(1).copied());
        self.nothing_left()?;
        let shape = shape.ok_or_else(|| self.needs("a shape"))?;
        let arithmetic = arithmetic.ok_or_else(|| self.needs("`.and.popc` or `.xor.popc`"))?;
        let [order_a, order_b] = orders[..] else { return Err(self.needs("`.row` or `.col` for each of A and B")) };
        let elements @ [d, a, b, c] = match types[..] {
            [d @ (F16 | F32), c] if is_wmma => [d, F16, F16, c],
            [d, a, b, c] if !(is_wmma && a == F16) => [d, a, b, c],
            _ if is_wmma => return Err(self.needs("the types of D and C, with those of A and B between unless `.f16`")),
            _ => return Err(self.needs("the types of D, A, B and C")),
        };
        let (layout, types_agree, takes_any_order) = match (shape, a) {
            _ if is_wmma => (Layout::Wmma, a == b, a.bits() >= 8),
            (M8N8K4, F16) => (Layout::FourProducts(order_a, order_b), d.bits() >= c.bits(), true),
            _ => (Layout::Mma, d == c, false),
        };
        let has_it = |(factors, sums, shapes): &Family| {
            shapes.contains(&shape)
                && [a, b].iter().all(|ty| factors.contains(ty))
                && [c, d].iter().all(|ty| sums.contains(ty))
        };
        if !(types_agree && if is_wmma { &WMMA[..] } else { &MMA[..] }.iter().any(has_it)) {
            return Err(self.unsupported("combination of shape and types in"));
        }
        if !takes_any_order && (order_a, order_b) != (Order::Row, Order::Column) {
            return Err(self.needs("`.row.col`"));
        }
        Ok(Instruction::Product(Product { shape, arithmetic, elements, layout }))
    }

    /// Takes the modifiers that go with A's type. Only single bits must have some.
    fn arithmetic(&mut self, a: Option<Element>) -> Option<Arithmetic> {
        match a {
            Some(F64) => {
                let modes = [
                    ("rn", Rounding::NearestEven),
                    ("rz", Rounding::Zero),
                    ("rm", Rounding::Down),
                    ("rp", Rounding::Up),
                ];
                // The manual makes `.rn` the default.
                Some(Arithmetic::Double(self.choice(&modes).unwrap_or(Rounding::NearestEven)))
            }
            Some(U4 | S4 | U8 | S8) if self.flag("satfinite") => Some(Arithmetic::Saturating),
            Some(U4 | S4 | U8 | S8) => Some(Arithmetic::Wrapping),
            Some(B1) => {
                let counts = self.flag("popc");
                self.choice(&[("and", Arithmetic::AndCount), ("xor", Arithmetic::XorCount)]).filter(|_| counts)
            }
            _ => Some(Arithmetic::Float),
        }
    }

    fn tile(&mut self) -> Result<Instruction> {
        let direction = self.choice(&[("load", Direction::Load), ("store", Direction::Store)]);
        let role = match direction {
            Some(Direction::Store) => self.choice(&[("d", Role::Accumulator)]),
            _ => self.choice(&[("a", Role::A), ("b", Role::B), ("c", Role::Accumulator)]),
        };
        let (shape, order, element) = (self.take(parse_shape), self.take(parse_order), self.take(Element::from_name));
        let space = self.space(&[Space::Global, Space::Shared]);
        self.nothing_left()?;
        let (Some(direction), Some(role)) = (direction, role) else {
            return Err(self.needs("one of `.load.a`, `.load.b`, `.load.c`, `.store.d` and `.mma`"));
        };
        let (Some(shape), Some(order), Some(element)) = (shape, order, element) else {
            return Err(self.needs("`.row` or `.col`, a shape and a type"));
        };
        let has_it = |(factors, sums, shapes): &Family| {
            shapes.contains(&shape) && if role == Role::Accumulator { sums } else { factors }.contains(&element)
        };
        if !WMMA.iter().any(has_it) {
            return Err(self.unsupported("combination of shape and type in"));
        }
        let transfer = TileTransfer { direction, space, shape, role, order, element };
        if element.bits() < 8 && !transfer.moves_whole_registers() {
            return Err(self.needs(if role == Role::A { "`.row`" } else { "`.col`" }));
        }
        Ok(Instruction::Tile(transfer))
    }

    fn rows(&mut self, direction: Direction) -> Result<Instruction> {
        let matrices = self.choice(&[("x1", 1), ("x2", 2), ("x4", 4)]);
        let (transposed, space) = (self.flag("trans"), self.space(&[Space::Shared]));
        self.eight_by_eight()?;
        let matrices = matrices.ok_or_else(|| self.needs("one of `.x1`, `.x2` and `.x4`"))?;
        Ok(Instruction::Rows(RowTransfer { direction, space, transposed, matrices }))
    }

    fn transpose(&mut self) -> Result<Instruction> {
        let transposed = self.flag("trans");
        self.eight_by_eight()?;
        if transposed { Ok(Instruction::Transpose(Transpose)) } else { Err(self.needs("`.trans`")) }
    }

    /// Takes the last two modifiers.
    fn eight_by_eight(&mut self) -> Result<()> {
        let is_complete =
            self.flag("m8n8") & self.take(|name| Element::from_name(name).filter(|&ty| ty == B16)).is_some();
        self.nothing_left()?;
        if is_complete { Ok(()) } else { Err(self.needs("`.m8n8` and `.b16`")) }
    }

    /// An instruction that names no space takes a generic address.
    fn space(&mut self, allowed: &[Space]) -> Space {
        self.take(|name| Space::from_name(name).filter(|space| allowed.contains(space))).unwrap_or(Space::Generic)
    }

    /// Takes the first modifier that `meaning` knows.
    fn take<T>(&mut self, meaning: impl Fn(&str) -> Option<T>) -> Option<T> {
        let (index, value) = self.left.iter().enumerate().find_map(|(index, name)| Some((index, meaning(name)?)))?;
        self.left.remove(index);
        Some(value)
    }

    fn take_all<T>(&mut self, meaning: impl Fn(&str) -> Option<T>) -> Vec<T> {
        let mut values = Vec::new();
        self.left.retain(|name| meaning(name).map(|value| values.push(value)).is_none());
        values
    }

    fn choice<T: Copy>(&mut self, choices: &[(&str, T)]) -> Option<T> {
        self.take(|name| choices.iter().find(|(known, _)| *known == name).map(|&(_, value)| value))
    }

    fn flag(&mut self, name: &str) -> bool {
        self.choice(&[(name, ())]).is_some()
    }

    fn nothing_left(&self) -> Result<()> {
        match self.left.first() {
            None => Ok(()),
            Some(&("sp" | "sp::ordered_metadata")) => Err(self.unsupported("sparse matrix instruction")),
            Some(name) => Err(self.unsupported(&format!("modifier `.{name:.80}` in"))),
        }
    }

    fn mnemonic(&self) -> String {
        [&[self.opcode], self.written].concat().join(".")
    }

    fn needs(&self, what: &str) -> Refusal {
        Refusal::Invalid(format!("`{:.200}` needs {what}", self.mnemonic()))
    }

    fn unsupported(&self, what: &str) -> Refusal {
        Refusal::Unsupported(format!("the {what} `{:.200}`", self.mnemonic()))
    }
}

fn parse_shape(name: &str) -> Option<Shape> {
    let (m, rest) = name.strip_prefix('m')?.split_once('n')?;
    let (n, k) = rest.split_once('k')?;
    Some(Shape { m: m.parse().ok()?, n: n.parse().ok()?, k: k.parse().ok()? })
}

fn parse_order(name: &str) -> Option<Order> {
    match name {
        "row" => Some(Order::Row),
        "col" => Some(Order::Column),
        _ => None,
    }
}
