# The concerns of CAVES, in our own words. Its twelfth label, "none", is the lack of any.
unnecessary: Vaccines, vaccination, vax or jabs are unnecessary or needless, given natural immunity, the survival or recovery rate, "don't need" or "no need".
mandatory: Vaccines, vaccination, vax or jabs should not be mandatory, forced or compulsory, with mandates or passports against choice or freedom.
pharma: Pharma, pharmaceutical, companies, Pfizer, Moderna or manufacturers are after profit, money or billions, with fraud, lawsuits or no liability, "big pharma".
conspiracy: Vaccines, vaccination, vax or jabs are a plot, agenda or hoax for depopulation, tracking or microchips, a "plandemic" or "new world order".
political: Vaccines, vaccination, vax or jabs are pushed by politicians, government, Trump, Biden or Boris for politics or an election.
country: Vaccines, vaccination, vax or jabs from China, Chinese, Russia or Russian makers are distrusted.
rushed: Vaccines, vaccination, vax or jabs are rushed, untested, unproven or experimental, with no trials or testing, for "guinea pigs".
ingredients: Vaccines, vaccination, vax or jabs contain ingredients, chemicals, mercury, aluminum, aborted or fetal cells, or alter DNA.
side-effect: Vaccines, vaccination, vax or jabs cause deaths, injuries, clots, harm or adverse reactions, and people died of "side effects".
ineffective: Vaccines, vaccination, vax or jabs are ineffective or useless, do not work, prevent or protect against transmission, infection or variants.
religious: Vaccines, vaccination, vax or jabs are against religion, faith, God or the Bible, for Christians, Catholics or Muslims.
