# The nine categories of the MediaEval 2022 FakeNews task, in the task's order and our own words.
#
# Start each sentence with its subject. Words joined by commas or "or" are one idea, and a post needs the subject and one
# more idea, or `needs` ideas in all. A phrase in double quotes is enough alone.
suppressed-cures: >-
  Cures, ivermectin, hydroxychloroquine or HCQ are being suppressed, suppressing, withheld or censored, "hiding the cure".
mind-control:
  needs: 3
  about: >-
    Microchips, nanobots, nanochips or chips are implanted or injected with vaccines, vax or jabs by Gates to track,
    control or enslave minds.
antivax: >-
  Vaccines, vaccinations, vax or jabs are poison, bioweapons or genocide that maim, sterilise or sterilize, a "clot shot"
  or "death jab".
fake-virus: >-
  Covid, covid19, coronavirus, corona, the virus or the pandemic is a hoax or psyop: "scamdemic", "fake pandemic",
  "covid is fake", "covid is a scam", "virus does not exist".
intentional-pandemic: >-
  Covid, covid19, coronavirus, corona, the virus or the pandemic is a manmade or orchestrated bioweapon: "plandemic",
  "planned pandemic", "pandemic was planned", "covid was planned", "man-made virus", "event 201".
harmful-radiation:
  needs: 3
  about: >-
    5G, EMF or wifi with its radiation, towers or masts causes, kills or poisons, and is behind coronavirus, corona, covid,
    covid19, the virus, cancer or sickness, as are "chemtrails".
population-reduction: >-
  Depopulation, depopulate or eugenics is the agenda of Gates, globalists or elites for the world or planet, through
  vaccines, jabs or covid.
new-world-order: >-
  Globalists, the Illuminati, the cabal, Rothschilds or Soros have an agenda or plot to enslave us: "new world order",
  "NWO", "one world government", "great reset".
satanism: >-
  Satanists, satanic or luciferian are the elites, cabal or Hollywood behind rituals or sacrifices, and vaccines or
  microchips: "mark of the beast", "adrenochrome".
