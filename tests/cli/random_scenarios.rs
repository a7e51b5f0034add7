//! Scenarios made at random from the language's parts: each is refused, or runs to finite advantages.

use serde_json::Value;

use crate::support::*;

struct ScenarioGenerator(Rng);

impl ScenarioGenerator {
    fn below(&mut self, bound: usize) -> usize {
        self.0.below(bound as u64) as usize
    }

    fn pick(&mut self, options: &str) -> String {
        let options: Vec<_> = options.split("; ").collect();
        options[self.below(options.len())].to_owned()
    }

    /// A numeric expression. Only one that is computed after the episode may refer to later turns.
    fn number(&mut self, sees_later_turns: bool) -> String {
        match self.below(20) {
            0 => self.pick("none; 'text'; []; 1 / 0; 1e308 * 9; a; below.a; task.absent; x.y; calc(); b[9]; pools.p[0]"),
            1..=7 if sees_later_turns => self.pick("final.a | length; below.b | length; batch.a | length; below.x | length; 1e300"),
            8..=10 => format!("({} {} {})", self.number(sees_later_turns), self.pick("+; -; >; ==; and; or"), self.number(sees_later_turns)),
            _ => self.pick("1; 0; step; task.n; pick([1, 2, 5]); path.x | length; pools.p | length; number(calc('1+' ~ step))"),
        }
    }

    fn turns(&mut self, depth: usize) -> String {
        let turns = (0..=self.below(3)).map(|_| {
            let mut keys = Vec::new();
            let mut optional = vec![
                ("when", self.number(false)),
                ("let.a", self.number(false)),
                ("score.b", self.number(true)),
                ("add.p", self.number(true)),
            ];
            match self.below(4) {
                0 if depth < 2 => {
                    keys.push(format!(
                        "turns = {}, each = \"{}\"",
                        self.turns(depth + 1),
                        self.pick("[]; [1]; range(2); path.a[:2]")
                    ));
                    let until = format!("parallel = true; until = \"{}\"", self.number(false));
                    keys.push(self.pick(&until));
                }
                1 => optional.push(("samples", self.pick("2; step"))),
                _ => {
                    keys.push(format!(
                        "role = '{}', prompt = 'p', reward = \"{}\"",
                        self.pick("x; y"),
                        self.number(true)
                    ));
                    keys.push(
                        self.pick("history = false; history = true; choices = \"['a', 'ab']\""),
                    );
                    optional.extend([
                        ("samples", self.pick("2; step")),
                        ("keep", self.number(false)),
                        ("learn", self.number(true)),
                    ]);
                }
            }
            keys.extend(
                optional
                    .into_iter()
                    .filter(|_| self.below(3) == 0)
                    .map(|(key, value)| format!("{key} = \"{value}\"")),
            );
            format!("{{ {} }}", keys.join(", "))
        });
        format!("[{}]", turns.collect::<Vec<_>>().join(", "))
    }

    fn scenario(&mut self) -> String {
        let term = self.pick("by = []; by = ['turn', 'task'], discount = 0.5; by = ['state'], baseline = 'moving'; baseline = 'leave-one-out'");
        let loss = self.pick("kl = 0.1; epochs = 2, ratio = 'sequence'; minibatches = 9, average = 'turns'; keep_groups = 0.3; drop_equal_groups = true");
        let turns = self.turns(0);
        format!(
            "models.m.init = {{ layers = 1, hidden = 8, heads = 1 }}
            policies.p = {{ model = 'm', {loss} }}
            roles.x = {{ policy = 'p', max_tokens = 2, top_p = 0.9, advantage = [{{ {term} }}] }}
            roles.y.script = '{{{{ sample }}}}'
            tasks.draw.n = [0, 1, 2]
            pools.p.size = 2
            functions.calc.tool = 'calculator'
            train = {{ steps = 2, tasks_per_step = 2 }}
            log.dry_advantages = true
            turns = [{{ role = 'x', prompt = 'p', let.a = '1', score.b = '2', reward = 'x | length' }}, {}",
            &turns[1..]
        )
    }
}

#[test]
fn a_random_scenario_is_refused_or_runs() {
    let mut generator = ScenarioGenerator(Rng::new(0));
    let mut ran = 0;
    for _ in 0..120 {
        let scenario = generator.scenario();
        let dir = TestDir::new(&scenario);
        let output = dir
            .command(&["run", "scenario.toml", "--out", "run"])
            .output()
            .unwrap();
        let message = String::from_utf8_lossy(&output.stderr);
        assert!(
            !message.contains("panicked") && !message.contains("internal error"),
            "{scenario}\n{message}"
        );
        if output.status.success() {
            ran += 1;
            // JSON holds a number that is not finite as null.
            let finite = |turn: &Value| turn.get("dry_advantage").is_none_or(Value::is_number);
            assert!(dir.open("run").turns.iter().all(finite), "{scenario}");
        } else {
            assert!(
                output.status.code() == Some(2) || message.contains("not finite"),
                "{scenario}\n{message}"
            );
        }
    }
    assert!((30..115).contains(&ran), "{ran} ran");
}
