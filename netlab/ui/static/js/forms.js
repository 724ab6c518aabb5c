// Forms that ask the lab something slow.

/** The form's fields, with numbers as numbers; an empty number is null. */
export function valuesOf(form) {
  const typed = (input) => (input.type === "number" ? (input.value ? Number(input.value) : null) : input.value.trim());
  return Object.fromEntries([...form.elements].filter((one) => one.name).map((one) => [one.name, typed(one)]));
}

/** One request at a time. The button shows that it is busy, and an error goes in the paragraph after the form. */
export function onSubmit(form, work) {
  const [submit, problem] = [form.querySelector(".primary"), form.nextElementSibling];
  form.addEventListener("submit", async (event) => {
    event.preventDefault();
    if (submit.ariaBusy) return;
    submit.ariaBusy = "true";
    try {
      await work(valuesOf(form));
      problem.textContent = "";
    } catch (error) {
      problem.textContent = error.message;
    }
    submit.ariaBusy = null;
  });
}
