"""Random scripts give the same words here as in bash. They hold only builtins and `cat`."""

import random
import shutil
import subprocess

import pytest

from preflight.job.command.shell.follow import commands_in

BASH = shutil.which("bash")
# It marks where each word and each command ends.
SHOW = r"""echo() { for word; do printf '%s\1' "$word"; done; printf '\2'; }"""
ARGUMENTS = ("one", "two words", "", "-x", "7")
START = "A=a; B='b  c'; C=; N=3; M=-4; L=(x 'y z' ''); E=(); P=/data/run.v1/model.tar.gz; unset U\n"
TEXTS = (
    "a",
    "--lr",
    "1e-4",
    "x=y",
    "a,b",
    "/p/q",
    "[1,2]",
    "a#b",
    "模型",
    "+k.v=1",
    "%",
    "@",
    "a:b",
    r"-\ -",
    r"\"",
    r"\$A",
)
PARAMETERS = """
    $A/ $B. $C- $N: ${A}
    ${B} ${C} $1 $2 $3 ${9} $# $@ $* ${@:2} ${@:2:2} ${L[@]} ${L[*]} ${L[1]} ${L[N-3]} ${L[-2]} ${E[@]} ${#L[@]}
    ${#B} ${L[@]:1} ${P##*/} ${P#*/} ${P%.*} ${P%%.*} ${P%/*} ${P/a/A} ${P//[.a]/_} ${P/#?/=} ${P/%gz/xz} ${P:1:4}
    ${P:N} ${P:2:-3} ${B^^} ${A^} ${B,,} ${L[@]/x/w} ${P//\\//-} ${E[@]+"${E[@]}"} ${L[@]+"${L[@]}"}
"""
SIGNS = ("+", "-", "*", "<", "<=", ">", "==", "!=", "&&", "||", "&", "|", "^")


class Writer(random.Random):
    def number(self, depth=0):
        if depth > 2 or self.random() < 0.3:
            return self.choice(("N", "$N", "M", "${#L[@]}", "010", "0x1f", str(self.randrange(50))))
        left, right = self.number(depth + 1), self.number(depth + 1)
        forms = (f"({left})", f"- {left}", f"!{left}", f"{left} / 3", f"{left} % -5", f"({left}) ** 2")
        return self.choice((f"{left} {self.choice(SIGNS)} {right}",) * 5 + forms + (f"({left} ? {right} : 9)",))

    def expansion(self, depth):
        if depth < 2 and self.random() < 0.25:
            operand = self.choice(("", "d", "d e", '"d e"', "$B", '"$B"', self.expansion(depth + 1)))
            operand = "$A" if "@" in operand or "*" in operand else operand
            return f"${{{self.choice('ABCU19')}{self.choice((':-', '-', ':+', '+'))}{operand}}}"
        return f"$(({self.number()} ))" if self.random() < 0.15 else self.choice(PARAMETERS.split())

    def part(self):
        quoted = "".join(
            self.choice((" ", "q", "'", r"\"", r"\n", self.expansion(0))) for _ in range(self.randrange(3))
        )
        quoted = f'"{self.expansion(0)}"' if "E[@]" in quoted or "@:" in quoted else f'"{quoted}"'
        others = ("'$A \"'", "''", r"$'t\tu'", "-{a,b}", "-{1..3}", "-\\\n-")
        return self.choice((self.choice(TEXTS), self.expansion(0), self.expansion(0), quoted, self.choice(others)))

    def word(self):
        return "".join(self.part() for _ in range(self.choice((1, 1, 2, 3))))

    def words(self):
        return " ".join(self.word() for _ in range(self.randrange(1, 4)))

    def value(self):
        return self.choice(('"$A $N"', "v", "' w  x '", "$B", "${C:-d}", "$1", "", "$A$A", '"${L[*]}"', "${U:=}"))

    def condition(self):
        variable = self.choice(('"$A"', '"$C"', '"$2"', '"$B"'))
        return self.choice(
            (
                f"[ {self.choice(('-z', '-n', '! -z', ''))} {variable} ]",
                f"[ {variable} {self.choice(('=', '!='))} a -o $N -gt {self.randrange(6)} ]",
                f"[[ {variable} == {self.choice(('a', 'b*', '?', '[a-c]*', chr(34) + 'b*' + chr(34)))} ]]",
                f"[[ $B != *c && ( $N -le 3 || -z $C ) ]] {self.choice(('', '|| false', '&& true'))}",
                f"(( {self.number()} ))",
                f"! test $# -eq {self.randrange(6)}",
            )
        )

    def statement(self, depth=0):
        name = self.choice("ABC")
        simple = (
            *[f"echo {self.words()}"] * 6,
            f"{name}={self.value()}",
            f"{name}+={self.value()}",
            f"export {name}={self.value()}",
            f"L+=({self.value()} # a note\n k)",
            f"L[1]={self.value()}",
            f"N=$(( ({self.number()}) % 3 + 3 ))",
            "((M++)); let M+=2",
            "shift; :",
            f"set -- {self.value()} s",
            f"read -r -d '' {name} <<EOF\n  h $A \\\n i \\$B\nEOF\n:",
            f"{name}=$(cat <<'EOF'\n$A \"j\"\nEOF\n); :",
            'IFS=, read -ra L <<< "r,$A,,s t"; :',
            'read -r A B <<< " $B 1 2 "; :',
            "eval 'echo $A' \"'$N'\"",
            'OPTIND=1; while getopts ab:c C -a -b "$A" -bz rest; do echo $C "${OPTARG:-}"; done',
        )
        if depth > 1 or self.random() < 0.65:
            return self.choice(simple)
        one, other = self.statement(depth + 1), self.statement(depth + 1)
        return self.choice(
            (
                f"if {self.condition()}; then {one}\nelif {self.condition()}\nthen :; else {other}\nfi",
                f"{self.condition()} && {{ {one}\n}} || {{ {other}\n}}",
                f'for C in 1 "$B" $A; do {self.condition()} && {self.choice(("break", "continue"))}; {one}\ndone',
                f"for ((i{depth} = 0; i{depth} < 2; i{depth}++)); do {one}\ndone",
                f'case "$A" in a|v) {one}\n{self.choice((";;", ";&"))} (*" "*) {other}\n;; *) echo none\nesac',
                f"f{depth}() {{ local A={self.value()}; {one}\nreturn; echo never; }}; f{depth} p 'q r'",
                f"( {one}\n)",
            )
        )

    def script(self):
        return START + "\n".join(self.statement() for _ in range(8)) + '\necho "$A" "$B" "$C" $N $M "${L[@]}" "$@"\n'


@pytest.fixture(scope="module")
def bash():
    version = BASH and subprocess.run([BASH, "-c", "echo $BASH_VERSINFO"], capture_output=True, text=True).stdout
    if not (version and version.strip().isdecimal() and int(version) >= 5):
        pytest.skip("it needs bash 5")

    def words_of(script):
        done = subprocess.run(
            [BASH, "-c", f"{SHOW}\n{script}", "name", *ARGUMENTS],
            capture_output=True,
            env={"LC_ALL": "C.UTF-8", "PATH": "/usr/bin:/bin"},
            stdin=subprocess.DEVNULL,
        )
        assert not done.stderr, script
        return [line.split("\1")[:-1] for line in done.stdout.decode().split("\2")[:-1]]

    return words_of


@pytest.mark.parametrize("seed", range(5))
def test_random_scripts_give_the_words_that_bash_gives(bash, seed):
    writer = Writer(seed)
    for _ in range(60):
        script = writer.script()
        assert [list(command.words[1:]) for command in commands_in(script, {}, ARGUMENTS)] == bash(script), script
