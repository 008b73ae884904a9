// Evaluates the expressions that node bodies and routers are made of. expressions.py is its twin.
import { mapValues } from "./values.mjs";

export function evaluate(e, env) {
  if (!Array.isArray(e)) return e;
  const [op, ...a] = e;
  const v = (x) => evaluate(x, env);
  switch (op) {
    case "get": return env.state[a[0]] ?? null;
    case "cfg": return env.config.configurable[a[0]] ?? null;
    case "child": return env.child[a[0]] ?? null;
    case "answers": return [...env.answers];
    case "failure": return env.failure.node;
    case "index": return env.index;
    case "list": return a.map(v);
    case "join": return a.flatMap(v);
    case "obj": return mapValues(a[0], v);
    case "entries": return Object.fromEntries(a.map(([key, value]) => [v(key), v(value)]));
    case "cat": return a.map((x) => v(x) ?? "").join("");
    case "add": return (v(a[0]) ?? 0) + v(a[1]);
    case "mod": return (v(a[0]) ?? 0) % a[1];
    case "size": return Object.keys(v(a[0]) ?? []).length;
    case "keys": return Object.keys(v(a[0]) ?? {}).sort().join(",");
    case "pick": return v(a[1 + ((v(a[0]) ?? 0) % (a.length - 1))]);
    case "send": return new env.lib.Send(a[0], v(a[1]));
    case "sends":
      return Array.from({ length: v(a[0]) }, (_, index) => new env.lib.Send(a[1], evaluate(a[2], { ...env, index })));
    case "overwrite": return new env.lib.Overwrite(v(a[0]));
    case "message": return new env.lib[a[0]]({ content: v(a[1]), id: v(a[2]) ?? undefined });
    case "remove": return new env.lib.RemoveMessage({ id: v(a[0]) });
    case "id_at": return env.state.messages.at(a[0])?.id ?? "__remove_all__";
    case "command": {
      const { parent, ...parts } = a[0];
      return new env.lib.Command({ ...mapValues(parts, v), ...(parent && { graph: env.lib.Command.PARENT }) });
    }
    default: throw new SyntaxError(`unknown operator ${op}`);
  }
}
